"""Reading a folder of YAML into a manifest, with the file and line of all that is wrong.

`loading` finds the files, `nodes` parses one, `values` makes JSON of the nodes, and `documents`
tells what each document is. `schema` describes the same files to editors.
"""
