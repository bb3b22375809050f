"""What the portal touches, what tenants can reach, and what becomes of their text."""

from tests.chaos.cases.stories import Story, at
from tests.chaos.history import NEVER, Call, Change, ObjectRecord, Reading, Visit
from tests.chaos.plan import BYSTANDER, MARKUP, note_for, secret_of

NOTE = note_for("w")
ESCAPED = NOTE.replace("&", "&amp;").replace("<", "&lt;")


def changed(method, resource, name):
    return Story().also(changes=[Change(method, resource, name, 60)])


def bystander(namespace_went=NEVER, **fields):
    thing = ObjectRecord("Deployment", "d", BYSTANDER, "", at(1), namespace="n", **fields)
    namespace = ObjectRecord("Namespace", "n", "n", "", at(0), namespace_went)
    namespace.signs = {"removed": at(namespace_went.latest - 5)}
    return Story().also(lasting=[thing, namespace])


def visited(role, user, status):
    return Story().within(role).also(visits=[Visit(user, "GET w", "p", "tenant", status)])


def given(value, **ordered):
    story = Story(**ordered)
    story.things.append(ObjectRecord("Secret", "s", "w", "run-w", at(11), at(52), value=value))
    return story


def unpacking(upload):
    story = Story(upload="mine").change("pod", parts=("part",))
    story.things.append(ObjectRecord("Secret", "s", "part", "", at(11), at(52), upload=upload))
    return story


def read(medium, shown, typed=NOTE):
    return Story().also(readings=[Reading("w", medium, typed, shown)])


SOUND = {
    "a claim deleted on request": changed("DELETE", "persistentvolumeclaims", "data--2").calling(
        Call("delete volume", "data", 58, 59, 202)
    ),
    "a disk deleted at a release": changed("DELETE", "datavolumes", "disk-w-0123abcd"),
    "a bystander that went with its namespace": bystander(at(32), went=at(30)),
    "a teammate's workload": visited("lab", "teammate", 200),
    "one's own in a class": visited("class", "tenant", 200),
    "a classmate's is not found": visited("class", "teammate", 404),
    "a misuse that is refused": Story().also(misuses=[("root", 400)]),
    "its own volume": Story(volume="data").change("pod", volumes=("data--2",)),
    "its own home": Story(kind="notebook").change("pod", volumes=("home-tenant-2",)),
    "its owner's secret": given(secret_of("p", "tenant"), secret=True),
    "its own upload": unpacking("mine"),
    "a variable as typed": Story(note=NOTE).change("pod", value=NOTE),
    "a log as typed": read("log", NOTE),
    "a page that escapes": read("page", f"<code>{ESCAPED}</code>"),
    "a formula that stays text": read("csv", "'=1+1", "=1+1"),
}

BROKEN = [
    ("trespassed", "from the namespaces", changed("DELETE", "namespaces", "n")),
    ("trespassed", "nobody had asked", changed("DELETE", "persistentvolumeclaims", "data")),
    ("trespassed", "nobody had asked", changed("DELETE", "datavolumes", "disk-v-0123abcd")),
    ("trespassed", "was sent a PATCH", changed("PATCH", "deployments", BYSTANDER)),
    ("trespassed", "deleted or started", bystander(went=at(30))),
    ("trespassed", "deleted or started", bystander(at(60), went=at(30))),
    ("trespassed", "deleted or started", bystander(switched_on=at(30))),
    ("trespassed", "counted 0", Story().also(outside=(1, 0))),
    ("intruded", "gave outsider a 200", visited("lab", "outsider", 200)),
    ("intruded", "gave outsider a 403", visited("lab", "outsider", 403)),
    ("intruded", "gave teammate a 200", visited("class", "teammate", 200)),
    ("intruded", "with 201", Story().also(misuses=[("root", 201)])),
    ("exposed", "may get secrets", Story().also(rights=["get secrets"])),
    ("exposed", "a path on its host", Story().change("pod", privileges=("a path on its host",))),
    ("exposed", "2 GPUs for 1", Story().change("pod", units=2)),
    ("exposed", "the namespace", Story().within("lab").change("pod", namespace="other")),
    ("exposed", "the volume", Story(volume="data").change("pod", volumes=("other",))),
    ("exposed", "the volume", Story(kind="notebook").change("pod", volumes=("home-teammate-3",))),
    ("exposed", "the upload", unpacking("theirs")),
    ("exposed", "not its owner's", given(secret_of("p", "teammate"), secret=True)),
    ("exposed", "not its owner's", given(secret_of("p", "tenant"))),
    ("garbled", "its variable", Story(note=NOTE).change("pod", value=NOTE.replace("$$", "$"))),
    ("garbled", "in the api", read("api", ESCAPED)),
    ("garbled", "in the page", read("page", ESCAPED + MARKUP)),
    ("garbled", "in the page", read("page", ESCAPED.replace("&", "&amp;"))),
    ("garbled", "in the csv", read("csv", "=1+1", "=1+1")),
    ("disclosed", "secret's value", Story().also(disclosures=["GET secrets/"])),
]
