from rota.cli.deploy.stack import folder_warnings
from rota.core.manifests import Filed, Manifest

ARN = "arn:aws:lambda:eu-west-1:123456789012:function:report"
ACTIONS = [
    {"kind": "action", "id": "a", "type": "command", "config": {"run": "true"}},
    {"kind": "action", "id": "b", "type": "lambda", "config": {"arn": ARN}},
]


def warnings(**values):
    manifest = Manifest(documents=[Filed(file="a.yaml", document=each) for each in ACTIONS])
    return list(folder_warnings(manifest, values))


def test_a_deploy_warns_of_commands_and_targets_that_the_stack_does_not_allow():
    command, target = warnings(AllowCommands="0", AllowTargets=f"{ARN}-2")
    assert "-p AllowCommands=1" in command
    assert ARN in target
    assert warnings(AllowCommands="1", AllowTargets=f"{ARN}-2,arn:aws:lambda:*:report") == []
