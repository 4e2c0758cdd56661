"""The channels that answer, against a real ntfy server and the Telegram stand-in."""

import contextlib
import json
import socketserver
import sys
import threading
import time
import traceback
import tracemalloc

import pytest

from fm_guardian.alarms import channels, last_resort, ntfy_channel
from fm_guardian.alarms.message import Button, Message, SendResult, Tone
from fm_guardian.alarms.two_way import DeafError, Reply, TwoWay
from fm_guardian.host.deadline import BackgroundCall
from fm_guardian.settings import load
from fm_guardian.settings.loading import resolve
from tests.support import fake_telegram, real_ntfy
from tests.support.alarms import configure, dead, record
from tests.support.fake_telegram import GROUP, STRANGER, FakeTelegram
from tests.support.real_ntfy import RealNtfy
from tests.support.world import wait_for

pytestmark = pytest.mark.usefixtures("world")

REQUEST = '  rm -rf "*a*" <b>&amp; \\n [x](http://y) `é😀`\n\t/start @you =?utf-8?q?=41?=  \n'
PLAIN = Message(Tone.FAILURE, "fix-login: asks", "It asks for permission.", "")
ASKING = PLAIN._replace(request=REQUEST, buttons=(Button("Allow", "allow-1"), Button("Deny", "d" * 64)))
URLS = {
    "ntfy": "ntfy://tk_s3cret@127.0.0.1:{port}/s3cret?answers=yes",
    "open ntfy": f"ntfy://tk_s3cret@127.0.0.1:{{port}}/{real_ntfy.RANDOM_TOPIC}?answers=open",
    "telegram": "tgram://1:s3cret/2?server=http://127.0.0.1:{port}&answers=yes",
}


@pytest.fixture(params=[RealNtfy, FakeTelegram])
def phone(request):
    with request.param() as made:
        yield made


@pytest.fixture
def ntfy():
    with RealNtfy() as made:
        yield made


@pytest.fixture
def telegram():
    with FakeTelegram() as made:
        yield made


def channel_at(url):
    (channel,) = channels.two_way(resolve({"alarms.channels": [url]}, {}))
    return channel


def listening(phone, cursor=""):
    """A listener that has connected, and its first cursor."""
    listener = channel_at(phone.answering_url).listen(cursor)
    first = next(listener)
    assert not first.replies
    return listener, first.cursor


def hear(listener, last):
    """The replies up to the one with that token or text, and the cursor after it."""
    replies = []
    for heard in listener:
        replies += heard.replies
        if last in words(replies):
            return replies, heard.cursor
    raise AssertionError("a listener ends only by raising")


def words(replies):
    return [reply.token or reply.text for reply in replies]


def deafness(listener):
    with pytest.raises(DeafError) as caught:
        for _ in listener:
            pass
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))
    return caught.value


@contextlib.contextmanager
def raw_server(answer):
    """A server that writes the pieces of `answer(request_line)`. Gives its port and those lines."""
    asked = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            head = list(iter(lambda: self.rfile.readline().decode().strip(), ""))
            self.rfile.read(sum(int(line[15:]) for line in head if line.startswith("Content-Length:")))
            asked.append(head[0])
            with contextlib.suppress(OSError):
                for piece in answer(head[0]):
                    if ended.is_set():
                        return
                    self.wfile.write(piece)

    ended = threading.Event()
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_address[1], asked
        finally:
            ended.set()
            server.shutdown()


def endless(start, piece, pause=0):
    yield start
    while True:
        time.sleep(pause)
        yield piece


class TestBoth:
    def test_a_request_arrives_as_it_is_and_a_tap_comes_back(self, phone):
        channel, (listener, _) = channel_at(phone.answering_url), listening(phone)
        sent = channel.send(ASKING, 30)
        (shown,) = phone.showing()
        assert sent == SendResult(ref=shown.ref)
        assert shown.text.startswith(f"{ASKING.title}\n{ASKING.body}\n") and f"─\n{REQUEST}\n─" in shown.text
        assert (list(shown.buttons), shown.urgent) == (["Allow", "Deny"], True)
        assert real_ntfy.TOKEN not in json.dumps(shown.raw)
        phone.tap(shown, "Deny")
        (reply,), _ = hear(listener, "d" * 64)
        assert reply.age < 30
        for _ in range(2):
            channel.acknowledge(reply, "x" * 300, 30)
            assert channel.withdraw(sent.ref, 30) == SendResult()
            assert not phone.has_buttons(shown)

    def test_each_message_has_its_own_ref_and_a_quiet_one_is_quiet(self, phone):
        channel = channel_at(phone.answering_url)
        refs = [channel.send(PLAIN._replace(urgent=urgent), 30).ref for urgent in (True, False)]
        assert [(one.ref, one.urgent) for one in phone.showing()] == [(refs[0], True), (refs[1], False)]

    @pytest.mark.parametrize("letter", ["x", "😀", '"'])
    def test_fits_is_exact(self, phone, letter):
        channel = channel_at(phone.answering_url)
        sized = [ASKING._replace(request=letter * count) for count in range(900, 4200)]
        largest = sum(map(channel.fits, sized)) - 1
        assert channel.send(sized[largest], 30).ref
        assert sized[largest].request in phone.showing()[-1].text
        with pytest.raises(DeafError, match=r"HTTP (400|413)"):
            channel._post(sized[largest + 1], 30)

    def test_what_cannot_arrive_whole_goes_without_request_and_buttons(self, phone):
        channel = channel_at(phone.answering_url)
        many = tuple(Button("Option", "t") for _ in range(channel.most_buttons + 1))
        for change in (
            {"request": "rm" * 3000},
            {"request": "rm\0"},
            {"request": "rm\udc80"},
            {"buttons": many},
        ):
            assert not channel.fits(ASKING._replace(**change))
            assert channel.send(ASKING._replace(**change), 30) == SendResult()
        assert [(one.text, one.buttons) for one in phone.showing()] == [
            (f"{PLAIN.title}\n{PLAIN.body}", {})
        ] * 4

    def test_a_long_body_arrives_in_parts(self, phone):
        lines = [f"agent {number} {'😀' * 50}" for number in range(100)]
        assert not channel_at(phone.answering_url).send(PLAIN._replace(body="\n".join(lines)), 30).error
        assert [line for one in phone.showing() for line in one.text.split("\n")[1:]] == lines

    def test_it_starts_from_now_and_resumes_with_no_replay_and_no_loss(self, phone):
        phone.send_token("backlog")
        began = int(time.time())
        wait_for(lambda: int(time.time()) > began, "the next second, which is all that ntfy tells apart")
        listener, _ = listening(phone)
        phone.send_token("first")
        replies, cursor = hear(listener, "first")
        assert words(replies) == ["first"]
        phone.down()
        deafness(listener)
        assert str(deafness(channel_at(phone.answering_url).listen(cursor))) == "connection refused"
        phone.up()
        phone.send_token("second")
        phone.send_token("second")
        phone.send_token("third")
        replies, _ = hear(channel_at(phone.answering_url).listen(cursor), "third")
        assert words(replies) == ["second", "second", "third"]

    def test_only_a_token_is_a_tap(self, phone):
        listener, _ = listening(phone, "a damaged cursor")
        for garbage in ("two words", "t" * 65, "é", "a\nb", '{"event":"message"}', "x" * 4000):
            phone.send_token(garbage)
        phone.send_token("real")
        assert words(hear(listener, "real")[0]) == ["real"]


class TestNtfy:
    def test_a_lost_cache_loses_no_later_tap(self, ntfy):
        listener, _ = listening(ntfy)
        ntfy.send_token("first")
        _, cursor = hear(listener, "first")
        ntfy.restart(keep_cache=False)
        ntfy.send_token("second")
        assert words(hear(channel_at(ntfy.answering_url).listen(cursor), "second")[0]) == ["second"]

    def test_a_silent_subscription_is_renewed(self, ntfy, monkeypatch):
        monkeypatch.setattr(ntfy_channel, "_LONGEST_SILENCE", 0.2)
        listener, _ = listening(ntfy)
        ntfy.send_token("first")
        hear(listener, "first")
        assert not next(listener).replies
        ntfy.send_token("second")
        assert words(hear(listener, "second")[0]) == ["second"]

    def test_a_topic_that_has_become_readable_gets_no_request_and_is_not_heard(self, ntfy, monkeypatch):
        monkeypatch.setattr(ntfy_channel, "_PRIVATE_FOR", 0)
        channel, (listener, _) = channel_at(ntfy.answering_url), listening(ntfy)
        ntfy.access("everyone", ntfy.topic, "read-only")
        assert channel.send(ASKING, 30) == SendResult()
        assert [(one.text, one.buttons) for one in ntfy.showing()] == [(f"{PLAIN.title}\n{PLAIN.body}", {})]
        ntfy.send_token("read-by-anybody")
        for each in (listener, channel.listen("")):
            with pytest.raises(DeafError, match="anybody can read its topic"):
                next(each)

    def test_so_does_one_whose_readers_are_not_known(self):
        def answer(line):
            yield (
                b"HTTP/1.0 502 X\r\n\r\n"
                if line.startswith("GET")
                else b'HTTP/1.0 200 X\r\n\r\n{"event":"message"}'
            )

        with raw_server(answer) as (port, _):
            channel = channel_at(URLS["ntfy"].format(port=port))
            assert channel.send(ASKING, 30) == SendResult(ref="")
            assert "who can read the topic is not known" in str(deafness(channel.listen("")))

    def test_an_open_topic_answers(self):
        with RealNtfy(private=False) as ntfy:
            channel = channel_at(f"{ntfy.url}?answers=open")
            next(listener := channel.listen(""))
            assert channel.send(ASKING, 30).ref
            ntfy.tap(ntfy.wait(REQUEST), "Allow")
            hear(listener, "allow-1")

    def test_a_request_that_a_push_would_cut_does_not_fit(self):
        url = f"ntfys://ntfy.sh/{real_ntfy.RANDOM_TOPIC}?answers="
        requests = [ASKING._replace(request=text) for text in ("x" * 600, "&" * 600, "x" * 1500)]
        assert list(map(channel_at(f"{url}open").fits, requests)) == [True, False, False]
        assert all(map(channel_at(f"{url}yes").fits, requests))

    def test_a_reply_topic_with_the_wrong_rules_is_deafness(self, ntfy):
        channel = channel_at(ntfy.answering_url)
        next(channel.listen(""))
        assert ntfy.events(ntfy.reply_topic) == []  # a check that published would use up a daily quota
        ntfy.access("guardian", ntfy.reply_topic, "deny")
        assert "may not read the reply topic" in str(deafness(channel.listen("")))
        ntfy.access("everyone", ntfy.reply_topic, "deny")
        assert "refuses the buttons" in str(deafness(channel.listen("")))

    def test_a_password_and_the_urls_priority_are_used(self, ntfy):
        url = ntfy.answering_url.replace(real_ntfy.TOKEN, "guardian:pass%20word")
        assert channel_at(f"{url}&priority=min").send(ASKING, 30).ref
        assert ntfy.showing()[0].raw["priority"] == 1
        refused = channel_at(url.replace("%20", "")).send(PLAIN, 30)
        assert refused == SendResult("HTTP 401 (the login or token was refused)", retry=False)

    def test_a_label_stays_a_label(self, ntfy):
        label = "=?utf-8?q?A=22,=22method=22:=22PUT?="
        channel_at(ntfy.answering_url).send(ASKING._replace(buttons=(Button(label, "t"),)), 30)
        (action,) = ntfy.showing()[0].buttons.values()
        assert "method" not in action and action["label"].replace(" ", "") == label

    def test_huge_lines_and_garbage_cost_little_memory(self, monkeypatch):
        def event(kind, **fields):
            return json.dumps({"id": "a", "time": 1000, "event": kind} | fields).encode() + b"\n"

        def answer(line):
            if line.startswith("POST"):
                yield b'HTTP/1.0 400 X\r\n\r\n{"code":40007}'
                return
            yield b"HTTP/1.0 200 X\r\n\r\n" + event("open")
            yield from [b"x" * 65536] * 128
            yield event("message", message="end-of-a-huge-line")
            yield b'\xff"event"\n["event"]\n{"event":' + b"[" * 3000 + b"\n"
            yield event("message", message=["t"]) + event("message", message="t", time="soon")
            yield event("message", message="real", time=940)

        monkeypatch.setattr(ntfy_channel, "_BYTES_A_SECOND", 1 << 30)
        with raw_server(answer) as (port, _):
            listener = channel_at(URLS["open ntfy"].format(port=port)).listen("")
            next(listener)
            tracemalloc.start()
            (reply,), _ = hear(listener, "real")
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < 2 << 20 and reply.age >= 60

    def test_a_send_needs_no_package_that_may_be_missing(self, world, ntfy):
        configure(world, ntfy.answering_url)
        for package in ("apprise", "requests"):
            (world.root / f"{package}.py").write_text("raise ImportError")
        record(dead())
        world.fm("alarm", "send", "--now", env={"PYTHONPATH": world.root})
        assert "the session is gone" in ntfy.wait().text

    def test_the_last_resort_reaches_it(self, world, ntfy):
        configure(world, ntfy.answering_url)
        (script := world.root / "last-resort.sh").write_text(last_resort.render(load()))
        world.run("sh", script, "alarm", "/no/python")
        assert "its Python is gone" in ntfy.showing()[0].text


class TestTelegram:
    def test_only_the_owners_own_words_in_that_chat_are_replies(self, telegram):
        channel, (listener, _) = channel_at(telegram.answering_url), listening(telegram)
        ref = channel.send(ASKING, 30).ref
        (shown,) = telegram.showing()
        telegram.tap_as(STRANGER, shown, "Allow")
        telegram.press(shown.buttons["Allow"], chat=GROUP)
        telegram.reply(shown, "a stranger", user=STRANGER)
        telegram.reply(shown, "in a group", chat=GROUP)
        telegram.reply(shown, "forwarded", forward_origin={"type": "hidden_user"})
        telegram.reply(shown, "edited", kind="edited_message")
        telegram.reply(shown, None, sticker={})
        telegram.push(message=7)
        telegram.push(callback_query=["x"])
        telegram.reply(None, "to nothing", date=int(time.time()) - 600)
        telegram.reply(shown, "use *tabs*\nplease")
        (loose, reply), _ = hear(listener, "use *tabs*\nplease")
        assert loose._replace(age=0) == Reply(text="to nothing") and loose.age >= 600
        assert reply.to == ref
        assert [method for method, _ in telegram.calls if method != "getUpdates"] == ["sendMessage"]

    def test_a_request_is_not_parsed_and_a_tap_is_acknowledged(self, telegram):
        channel, (listener, _) = channel_at(telegram.answering_url), listening(telegram)
        channel.send(ASKING._replace(title="😀"), 30)
        (shown,) = telegram.showing()
        assert "parse_mode" not in shown.raw and shown.raw["link_preview_options"] == {"is_disabled": True}
        (block,) = shown.raw["entities"]
        units = shown.text.encode("utf-16-le")[2 * block["offset"] :][: 2 * block["length"]]
        assert (block["type"], units.decode("utf-16-le")) == ("pre", REQUEST)
        telegram.tap(shown, "Allow")
        channel.acknowledge(hear(listener, "allow-1")[0][0], "Got it", 30)
        assert telegram.acknowledged == ["Got it"]

    def test_a_reply_is_confirmed_only_when_the_caller_comes_back(self, telegram):
        listener, cursor = listening(telegram)
        telegram.send_token("not-stored")
        hear(listener, "not-stored")
        assert words(next(channel_at(telegram.answering_url).listen(cursor)).replies) == ["not-stored"]

    def test_a_second_poller_a_webhook_and_a_revoked_token_are_deafness(self, telegram):
        channel, (listener, _) = channel_at(telegram.answering_url), listening(telegram)
        first = BackgroundCall(lambda: deafness(listener))
        wait_for(lambda: telegram.calls[-1][1]["timeout"], "a long poll")
        listening(telegram)
        assert first.wait(60) and "another program polls this bot" in str(first.result())
        telegram.webhook = "https://example.invalid/"
        assert "HTTP 409" in str(deafness(channel.listen("")))
        telegram.token = "1:revoked"
        assert "token was refused" in str(deafness(channel.listen("")))
        assert channel.send(PLAIN, 30) == SendResult("HTTP 401 (the bot's token was refused)", retry=False)

    def test_a_429_is_retried_once_it_has_passed(self, telegram):
        telegram.retry_after, began = 1, time.monotonic()
        assert "429" in channel_at(telegram.answering_url).send(PLAIN, 30).error
        telegram.retry_after = 0
        wait_for(lambda: not channel_at(telegram.answering_url).send(PLAIN, 30).error)
        assert time.monotonic() >= began + 1 and len(telegram.calls) == 2

    def test_a_plain_channel_goes_to_its_own_server_too(self, telegram):
        assert channels.parse(telegram.url, "channel 1").send(PLAIN, 30) == SendResult()
        assert PLAIN.body in telegram.showing()[0].text


@pytest.mark.parametrize("url", ["open ntfy", "telegram"])
class TestBadServers:
    @pytest.mark.parametrize(
        ("start", "piece", "pause"),
        [
            (b"HTTP/1.0 200 X\r\nA: ", b"a", 0.02),
            (b"HTTP/1.0 200 X\r\n\r\n", b" ", 0.02),
            (b"HTTP/1.0 200 X\r\n\r\n", b"[" * 65536, 0),
        ],
        ids=["dripping head", "dripping body", "endless body"],
    )
    def test_a_send_ends(self, url, start, piece, pause):
        with raw_server(lambda _: endless(start, piece, pause)) as (port, _):
            sent = channel_at(URLS[url].format(port=port)).send(ASKING, 0.3)
        assert sent.error and sent.retry and not sent.ref

    def test_a_redirect_is_not_followed_and_an_error_is_in_our_words(self, url):
        def answer(line):
            yield f'HTTP/1.0 302 {line}\r\nLocation: /elsewhere\r\n\r\n{{"description":"{line}"}}'.encode()

        with raw_server(answer) as (port, asked):
            channel = channel_at(URLS[url].format(port=port))
            error = channel.send(ASKING, 30).error
            assert error.startswith("HTTP 302") and "s3cret" not in error and len(asked) == 1
            deafness(channel.listen(""))

    def test_a_429_is_not_retried_sooner_than_it_asks(self, url):
        with raw_server(lambda _: [b"HTTP/1.0 429 X\r\nRetry-After: 900\r\n\r\n"]) as (port, asked):
            for _ in range(2):
                channel = channel_at(URLS[url].format(port=port))
                assert "429" in channel.send(ASKING, 30).error and "429" in channel.withdraw("1", 30).error
            assert len(asked) == 1
            assert deafness(channel.listen("")).retry_after == 900


class TestWhichAnswer:
    TOPIC, CHAT = "ntfys://tk_a@host.invalid/topic", f"tgram://{fake_telegram.TOKEN}/42"

    def answering(self, home=""):
        found = channels.route(load(), home).channels
        assert [one for one in found if isinstance(one, TwoWay)] == channels.two_way(load())
        return [(one.label, isinstance(one, TwoWay)) for one in found]

    def test_a_plain_copy_gets_no_second_message(self, world):
        configure(
            world,
            self.TOPIC,
            f"{self.TOPIC},other",
            f"{self.TOPIC}?answers=yes",
            f"{self.CHAT}?answers=yes",
            self.CHAT,
        )
        assert self.answering() == [
            ("channel 2 (ntfys) target 2", False),
            ("channel 3 (ntfys)", True),
            ("channel 4 (tgram)", True),
        ]
        assert channels.two_way(load())[0].key == channels.parse(self.TOPIC, "").key

    def test_only_the_configs_channels_answer(self, world, monkeypatch):
        url = f"{self.TOPIC}?answers=yes"
        (world.root / "config").mkdir(exist_ok=True)
        (world.root / "config/wedge-alarm").write_text(url)
        assert self.answering(str(world.root)) == [("wedge-alarm line 1 (ntfys)", False)]
        configure(world, url, exec="/bin/true")
        assert self.answering() == [("channel 1 (ntfys)", False)]
        configure(world, url, "off")
        assert self.answering() == []
        configure(world)
        monkeypatch.setenv("FM_WEDGE_ALARM_CHANNEL", url)
        assert self.answering() == [("FM_WEDGE_ALARM_CHANNEL (ntfys)", False)]

    def test_one_that_cannot_answer_still_tells(self, world):
        configure(world, f"{self.TOPIC}?answers=open", f"{self.CHAT}?answers=no")
        assert self.answering() == [("channel 1 (ntfys)", False), ("channel 2 (tgram)", False)]

    def test_finding_them_imports_nothing_heavy(self, world):
        configure(world, f"{self.TOPIC}?answers=yes", f"{self.CHAT}?answers=yes")
        code = (
            "import sys; from fm_guardian.alarms import channels; from fm_guardian.settings import load;"
            "print(len(channels.two_way(load())), *{'apprise', 'requests', 'ssl'} & set(sys.modules))"
        )
        assert world.run(sys.executable, "-c", code).stdout == "2\n"
