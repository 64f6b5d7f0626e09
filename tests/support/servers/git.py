"""Git repositories made for a test or a benchmark."""

import os
import subprocess
from pathlib import Path

_ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class Symlink(str):
    """As a file's content: the target of a symlink."""


class GitRepo:
    """A bare repository whose default branch is `main`."""

    def __init__(self, path, files=None):
        self.path = Path(path)
        self.path.mkdir(parents=True)
        self.git("init", "--quiet", "--bare", "--template=", "--initial-branch=main")
        self.tips = {}
        if files is not None:
            self.commit(files)

    def __str__(self):
        return str(self.path)

    @property
    def head(self):
        return self.tips["main"]

    def git(self, *arguments, stdin=None):
        command = ["git", f"--git-dir={self.path}", *arguments]
        done = subprocess.run(command, input=stdin, env=_ENV, capture_output=True, check=True)
        return done.stdout.decode().strip()

    def commit(self, files, branch="main"):
        """Add or change files (text, bytes or a Symlink), remove those that are None."""
        script = [f"commit refs/heads/{branch}\nmark :1\ncommitter <t@test> 0 +0000\ndata 0\n"]
        if parent := self.tips.get(branch) or self.tips.get("main"):
            script.append(f"from {parent}\n")
        for path, content in files.items():
            quoted = '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(path)) + '"'
            if content is None:
                script.append(f"D {quoted}\n")
                continue
            mode = "120000" if isinstance(content, Symlink) else "100644"
            data = _bytes(content)
            script += [f"M {mode} inline {quoted}\ndata {len(data)}\n", data, "\n"]
        stdin = b"".join(map(_bytes, [*script, "\nget-mark :1\n"]))
        self.tips[branch] = self.git("fast-import", "--quiet", stdin=stdin)
        return self.tips[branch]


def _bytes(content):
    return content.encode() if isinstance(content, str) else content


def smart_http(root, authorization=None):
    """A `LoopbackServer` handler that serves the repositories under `root`, as a git host does."""

    def handle(request):
        if request.headers["Authorization"] != authorization:
            return request.send(401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        path, _, query = request.path.partition("?")
        env = _ENV | {
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": request.verb,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
        }
        reply = subprocess.run(
            ["git", "http-backend"], input=request.body, env=env, capture_output=True
        )
        head, _, body = reply.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return request.send(int(headers.pop("Status", "200")[:3]), body, headers)

    return handle
