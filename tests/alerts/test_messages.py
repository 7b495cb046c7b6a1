"""How several messages are combined into one."""

from gpumon.alerts.messages import MAX_HEADLINES, MAX_IN_FULL, Message, combine


def messages(count):
    return [
        Message("Topic", f"node{n}", f"headline-{n}", f"text-{n}", "warning") for n in range(count)
    ]


def test_a_few_messages_are_sent_in_full():
    combined = combine(messages(MAX_IN_FULL), None)
    assert combined.text.split() == [f"text-{n}" for n in range(MAX_IN_FULL)]


def test_a_summary_has_one_full_text_then_headlines_then_the_number_of_the_rest():
    example, *headlines, rest = filter(None, combine(messages(100), None).text.splitlines())
    assert example == "text-0"
    assert headlines == [f"headline-{n}" for n in range(1, MAX_HEADLINES + 1)]
    assert str(100 - 1 - MAX_HEADLINES) in rest.split()
