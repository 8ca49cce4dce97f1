import base64
import random
import re
import string

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

import profnb
from profnb.share.passwords import Secrets, without_secrets
from profnb.ui import theme
from profnb.ui.export.privacy import Scrubber

GROUP = "10.174.216.241%enp189s0f1_55000_0_1738895486152654"


def anonymous(*content, hosts=("gpu-7.corp.example", "table")):
    scrubber = Scrubber()
    scrubber.anonymize(hosts, content)
    return scrubber


@pytest.mark.parametrize(
    "text, clean",
    [
        (GROUP, "address-1%enp189s0f1_55000_0_1738895486152654"),
        ("10.0.0.1 to 10.0.0.12.", "address-1 to address-2."),
        ("fe80::1ff:fe23:4567:890a%eth0_6", "address-1%eth0_6"),
        ("2001:db8::8%eth0 00:1a:2B:3c:4d:5e", "address-2%eth0 address-1"),
        ("/home/li.wei/job/train.py(3): f", "folder-1/train.py(3): f"),
        ("/mnt/nfs/users/李伟/a.py /data/li.wei", "folder-1/a.py folder-2"),
        ("/Users/Ann Lee/a.py C:\\Users\\Bob\\a.py /root/a.py", "folder-1/a.py folder-2/a.py folder-3/a.py"),
        ("/data/ann/env/site-packages/torch/nn/a.py", "folder-1/torch/nn/a.py"),
        ("P=/data/ann:/u/ann hdfs://nn:80/user/ann, 存到/data/ann", "P=folder-1:folder-2 folder-3, 存到folder-1"),
        ("GB/s a / b Default/net/Add </b> https://a.org/b/c", "GB/s a / b Default/net/Add </b> https://a.org/b/c"),
        ("GPU-7 and gpu-7.corp.example_12", "host-2 and host-2_12"),
        ("node9_4242_20260105090000123_ascend_pt", "host-1_4242_20260105090000123_ascend_pt"),
        ("aten::add c10d::bad 12:30:01 gpu-70 1.2.3 stable", "aten::add c10d::bad 12:30:01 gpu-70 1.2.3 stable"),
    ],
)
def test_anonymize(text, clean):
    assert anonymous(text).text(text) == clean


@pytest.mark.parametrize("limit", range(12, 60, 2))
def test_labels_cut_anywhere_show_no_fragment(limit):
    names = [f"Group {GROUP}", "on 10.174.216.241", "f in /home/margarethe/a.py", "copy to gpu-7.corp.example:8"]
    labels = [theme.plain(name, limit) for name in names]
    shown = " ".join(map(anonymous(names, labels).text, labels))
    assert not [piece for piece in ("174", "216", "241", "marg", "rethe", "gpu-7", "corp", "ample") if piece in shown]


def test_markup_keeps_its_tags_and_pictures_are_cleaned():
    def page(host):
        picture = base64.b64encode(f"<svg><text>{host}</text></svg>".encode()).decode()
        return (
            f'<table class="table"><td title="{host}">{host} &lt;</td><img src="data:image/svg+xml;base64,{picture}">'
        )

    assert anonymous().html(page("table")) == page("host-1")


@pytest.mark.parametrize(
    "text",
    [
        "hdfs://me:hunter2@nn:8020/x",
        "open(url, password='hunter2', n=1)",
        '{"secret_access_key": "hunter2"}',
        'os.environ["HF_TOKEN"] = "hunter2"',
        "%env AWS_SECRET_ACCESS_KEY=hunter2",
        "  password: hunter2",
    ],
)
def test_secrets_are_masked(text):
    assert without_secrets(text) == text.replace("hunter2", "***")


def test_ordinary_code_is_not_masked():
    code = "tokens = 4096\ntoken=5\nf(password=ask())\nurl = 'http://host:80/a@b'\neos_token = 'stop'\ntoken = ids[0]"
    assert Secrets([code], []).masked_code(code) == code


FORMS = [
    'os.environ.setdefault("HF_TOKEN", "@")',
    'password: str = "@"',
    'password = f"@{suffix}"',
    "api_key = '''\n@\n'''",
    'secret = ("x"\n  "@")',
    "%env HF_TOKEN=@",
    "%env DB_PASSWORD @",
    "!login --password @ --verbose",
    "!login --token=@",
    'run(["login", "--password", "@"])',
    'headers = {"Authorization": "Bearer @"}',
    'config = {"ugis": {"default": "ann,@", "nn:80": "bob,@"}}',
    "%%writefile feed.yaml\nio:\n  ugis:\n    default: ann,@\n    nn:80: 'bob,@'\n  size: 3",
    'mine = "@"\nlogin(token=mine)',
    'get(url, auth=("ann", "@"))',
    "%%bash\nexport API_KEY=@",
]


def test_no_secret_and_no_echo_of_one_is_exported(tmp_path, monkeypatch):
    def printing(source, text):
        outputs = [
            new_output("stream", text=f"got {text}"),
            new_output("display_data", {"text/html": f"<p>{text}</p>"}),
        ]
        return new_code_cell(source, outputs=outputs)

    cells = [printing(form.replace("@", f"hunter{n}z"), f"hunter{n}z") for n, form in enumerate(FORMS)]
    monkeypatch.setenv("MY_TOKEN", "hunter-from-outside")
    token = "hf_" + "".join(random.Random(0).choices(string.ascii_letters, k=34))
    cells += [printing("show()", "hunter-from-outside"), printing(f'login("{token}")', token)]
    nbformat.write(new_notebook(cells=cells), tmp_path / "n.ipynb")
    page = profnb.export(tmp_path / "n.ipynb").read_text("utf-8").partition("<main>")[2].partition("</main>")[0]
    assert re.findall(r"hunter[\w-]*", page) == [] and token not in page
    assert page.count("got ***") == len(cells) and "verbose" in page
