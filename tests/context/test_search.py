import json
from datetime import UTC, datetime

import pytest

import turnlog
from tests.talk import assistant, small_talk, user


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


FORMS = {
    "Le café ferme à midi.": ["CAFE", "fermé"],
    "Tôi sống ở Đà Nẵng.": ["da nang"],
    "İstanbul'da ılık": ["istanbul", "ILIK"],
    "Große Straße in Łódź": ["STRASSE", "lodz"],
    "Ο ΔΡΌΜΟΣ": ["δρομος", "δρόμοι"],
    "Ещё одна новая машина": ["еще", "новый", "машины"],
    "ذَهَبَ إلى المَدْرَسَة": ["ذهب", "مدرسة"],
    "שָׁלוֹם": ["שלום"],
    "Zwei Häuser und eine Stromrechnung": ["Haus", "Rechnungen"],
    "Una canción bonita": ["canciones", "bonitas"],
    "Deployed to Kubernetes by parseHTTPHeader": ["kube", "http header", "parsehttpheader"],
    "Order 88124471905": ["8812", "4471", "905"],
    "서울에서 만나요": ["서울"],
}


def test_a_search_finds_what_people_type(any_log):
    any_log.conversation("a").extend(map(user, FORMS))
    found = {
        query: [h.snippet for h in any_log.search(query)] for qs in FORMS.values() for query in qs
    }
    assert found == {query: [text] for text, queries in FORMS.items() for query in queries}


def test_whole_words_come_before_parts(any_log):
    any_log.conversation("a").extend(map(user, ["Cardiff", "A long tale of my lost cards"]))
    assert [hit.snippet[:7] for hit in any_log.search("card")] == ["A long ", "Cardiff"]


def test_a_search_can_keep_to_a_role_and_a_time(any_log, cli, store):
    days = [datetime(2026, 5, day, 12, tzinfo=UTC) for day in (1, 2, 3)]
    chat = any_log.conversation("a")
    chat.extend(role(f"kiln {day.day}", time=day) for day in days for role in (user, assistant))
    hits = any_log.search("kiln", role="user", since=days[1], until=days[2])
    assert [(hit.role, hit.snippet) for hit in hits] == [("user", "kiln 2")]
    period = ("--since", "2026-05-02", "--until", "2026-05-02", "--role", "User")
    assert (
        len(json.loads(cli("search", "kiln", *period, "--json", "--db", store, TZ="UTC").out)) == 1
    )
    assert "--since takes" in cli("search", "kiln", "--since", "May", "--db", store, status=1).err
    with pytest.raises(turnlog.InvalidInput, match="role"):
        chat.search("kiln", role="robot")
