"""Tells a message that only carries on, such as "yes, go on", from one that has a subject."""

import re

LONGEST = 80
LEAST_SHARE = 0.6
# These point back, so one of them must be there.
ONWARD = frozenset(
    """
    yes yeah yep yup y sure ok okay k alright right correct agreed approved good fine great lgtm
    no nope n wrong not didn't doesn't still go continue proceed carry keep resume finish next
    again retry more further rest same other another both it that this them those these one
    first second third last option why
    """.split()  # noqa: SIM905
)
FILLERS = frozenset(
    """
    on ahead going do try fix make run use apply work works fails failing broken sounds looks
    please thanks thank you now then and but so too also the a for with up all let's that's it's
    """.split()  # noqa: SIM905
)
CHINESE = "继续|接着|下一步|下一个|再试|重试|再来|可以|同意|没问题|为什么|还是|一次|好|是|对|行|不"
WORD = rf"({CHINESE})|([的吧了啊嗯请做说]|谢谢|\d+)|([a-z']+|\w)"


def is_follow_up(text: str) -> bool:
    if len(text) > LONGEST:
        return False
    words = re.findall(WORD, text.casefold().replace("\u2019", "'"))
    onward = sum(bool(chinese) or word in ONWARD for chinese, _, word in words)
    fillers = sum(bool(filler) or word in FILLERS for _, filler, word in words)
    if not onward:
        return fillers == len(words) and not {"thank", "thanks"} & {word for *_, word in words}
    return onward + fillers >= LEAST_SHARE * len(words)
