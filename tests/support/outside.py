"""Outside programs, installed under .tools/ the first time a test needs them."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOOLS = (ROOT / ".tools").resolve()  # installed scripts hold this path
NODE_SOURCES = Path(__file__).with_name("node")
UV = shutil.which("uv", path=os.pathsep.join([os.environ["PATH"], str(TOOLS / "uv/bin")]))


def run(*command, **options):
    """Run a command that must succeed, and return what it printed."""
    done = subprocess.run(
        [str(part) for part in command], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def _install_once(name, recipe, install):
    """Fill .tools/<name>, unless it already holds this recipe. Safe across test workers."""
    folder = TOOLS / name
    folder.mkdir(parents=True, exist_ok=True)
    with (TOOLS / f"{name}.installed").open("a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        stamp.seek(0)
        if stamp.read() != recipe or not any(folder.iterdir()):
            install(folder)
            stamp.truncate(0)
            stamp.write(recipe)
    return folder


def node_modules():
    """The folder that holds the packages pinned in node/package.json."""
    manifest = (NODE_SOURCES / "package.json").read_text()

    def install(folder):
        (folder / "package.json").write_text(manifest)
        run("npm", "install", "--no-package-lock", "--no-audit", "--ignore-scripts", cwd=folder)

    return _install_once("node", manifest, install) / "node_modules"


def npm_program(name):
    return node_modules() / ".bin" / name


def python_environment(name, *requirements):
    """The bin folder of a virtual environment apart from ours, with these pinned packages."""

    def install(folder):
        run(UV, "venv", "--clear", "--python", sys.executable, folder)
        run(UV, "pip", "install", "--compile-bytecode", "--python", folder, *requirements)

    return _install_once(name, " ".join(requirements), install) / "bin"


def has_commit(commit):
    """False in a shallow clone or an unpacked archive."""
    command = ["git", "cat-file", "-e", f"{commit}^{{commit}}"]
    return subprocess.run(command, cwd=ROOT, capture_output=True).returncode == 0


def released_program(commit):
    """The `contextgw` command of an earlier commit, with the packages that it was locked to."""

    def install(folder):
        with tempfile.TemporaryDirectory() as source:
            run("git", "archive", "--output", f"{source}/source.tar", commit, cwd=ROOT)
            run("tar", "-xf", "source.tar", cwd=source)
            run(UV, "venv", "--clear", "--python", sys.executable, folder)
            options = ["--compile-bytecode", "--python", folder, "-c", "requirements.lock"]
            run(UV, "pip", "install", *options, ".", cwd=source)

    return _install_once(f"release-{commit}", commit, install) / "bin/contextgw"
