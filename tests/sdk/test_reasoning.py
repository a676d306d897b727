import pytest

from rota.models.conversation import without_reasoning


@pytest.mark.parametrize(
    "reply",
    [
        "Let me see.\n</think>\n\nBuy two.",
        "Let me see</think>Buy two.",
        "Let me see. </think> Buy two.",
        "Hm.</think>Or not?</think>Buy two.",
        "<think>\nLet me see.\n</think>\nBuy two.",
        "<think>A lone ` tick </think> Buy two.",
        "<THINKING>Hm.</THINKING><reasoning>Hm.</reasoning>Buy two.",
        "Buy <think>one?</think>two.",
        "Buy two.\n<think>Or shall I",
        "<thought>Hm.</thought><answer>Buy two.</answer>",
        "<seed:think>Hm.</seed:think>Buy two.",
        "Let me see </think> Buy two.",
        "<think mode='deep'>Hm.</think >Buy two.",
        "<|think|>Hm.<|/think|>Buy two.",
        "<thinking>Hm.</thinking>\n<output>Buy two.</output>",
        "Thinking...\nHm.\n...done thinking.\n\nBuy two.",
        "analysisHm.assistantfinalBuy two.",
        "My reasoning: hm.\n[BEGIN FINAL RESPONSE]\nBuy two.\n[END FINAL RESPONSE]",
        "[THINK]Hm.[/THINK]Buy two.",
        "◁think▷Hm.◁/think▷Buy two.",
        "<|begin_of_thought|>Hm.<|end_of_thought|><|begin_of_solution|>Buy two.<|end_of_solution|>",
        "<|channel>thought\nHm.<channel|>Buy two.",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
        "<|channel|>final<|message|>Buy two.<|return|>",
    ],
)
def test_only_the_answer_is_left(reply):
    assert without_reasoning(reply) == "Buy two."


@pytest.mark.parametrize(
    "answer",
    [
        "Strip `</think>` from replies.",
        "It wraps its thoughts in <think> and </think>, then answers.",
        'The tag "</think>" leaks.',
        '{"why": "It is about the </think> tag"}',
        "Like this:\n```\n<think>Hm.</think>\n```\nSee?",
        "<answer>42</answer>",
    ],
)
def test_an_answer_about_the_marks_is_kept_whole(answer):
    assert without_reasoning(answer) == answer
