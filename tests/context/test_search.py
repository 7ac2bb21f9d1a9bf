import pytest

from tests.talk import small_talk, user


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("parcels", ["Where is my parcel?"]),
        ("ＰＡＲＣＥＬ where", ["Where is my parcel?"]),
        ("猫", ["我养了一只猫"]),
        ("退款", ["我想申请退款"]),
        ("款退", []),
        ("東京", ["明日は東京へ行きます"]),
        ("привет", ["Привет, мир"]),
        ("🎉", ["Done 🎉"]),
        ('"NEAR" OR (a* -b', ['say "near" or (a* -b']),
        ("parcel OR 猫", []),
        ("***", []),
    ],
)
def test_a_query_is_taken_as_text_in_any_script(any_log, query, found):
    said = ["Where is my parcel?", "我养了一只猫", "我想申请退款", "明日は東京へ行きます"]
    said += ["Привет, мир", "Done 🎉", 'say "near" or (a* -b']
    any_log.conversation("a").extend(map(user, said))
    assert [hit.snippet for hit in any_log.search(query)] == found


def test_hits_are_ranked_have_snippets_and_keep_to_a_user(any_log):
    anns, bobs = (any_log.conversation(name, user=name) for name in ("ann", "bob"))
    anns.add("user", "filler " * 200 + "a kiln that is cold " + "filler " * 200)
    bobs.add("user", "The cold kiln", speaker="Filler")
    hits = any_log.search("cold kiln")
    assert [hit.id for hit in hits] == ["bob", "ann"]
    assert "a kiln that is cold" in hits[1].snippet and len(hits[1].snippet) < 130
    assert [hit.id for hit in any_log.search("filler")] == ["ann"]
    assert [hit.id for hit in any_log.search("kiln", user="ann")] == ["ann"]
    assert [hit.id for hit in bobs.search("kiln")] == ["bob"]


def test_every_match_is_listed_unless_there_is_a_limit(any_log):
    chat = any_log.conversation("a")
    chat.retract(chat.extend(small_talk(1_200))[0].seq)
    assert len(any_log.search("room", None)) == 1_199
    assert len(any_log.search("room", 5)) == 5
