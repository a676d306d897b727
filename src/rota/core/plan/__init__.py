"""Every change to an action, as a pure function from its state and the time to a `Plan`.

Each first decides the slots that are already due, under the state that it was given. Only
`wake` starts a run.
"""
