"""Builds the conda environment with whatever this machine has. Needs only the standard library.

Usage: python3 tools/create_env.py environment.yml PREFIX
"""

import asyncio
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

WITH_RATTLER = "--with-rattler"


def create_with_manager(manager: str, environment_file: str, prefix: str) -> None:
    exists = (Path(prefix) / "conda-meta").is_dir()
    if Path(manager).name.startswith("micromamba"):
        action = ["install" if exists else "create", "--yes"]
    else:
        action = ["env", "update"] if exists else ["env", "create", "--yes"]
    subprocess.run([manager, *action, "--file", environment_file, "--prefix", prefix], check=True)


def bootstrap_rattler(environment_file: str, prefix: str) -> None:
    """Runs this script again, in a throw-away virtual environment that has py-rattler."""
    print("No conda found: building the environment with py-rattler.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        python = str(Path(folder, "bin", "python"))
        subprocess.run([python, "-m", "pip", "install", "-q", "py-rattler", "pyyaml"], check=True)
        subprocess.run([python, __file__, environment_file, prefix, WITH_RATTLER], check=True)


async def create_with_rattler(environment_file: str, prefix: str) -> None:
    import rattler
    import yaml

    environment = yaml.safe_load(Path(environment_file).read_text())
    packages = await rattler.solve(
        environment["channels"],
        environment["dependencies"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(packages, target_prefix=prefix)


def main() -> None:
    environment_file, prefix, *flags = sys.argv[1:]
    manager = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
    if WITH_RATTLER in flags:
        asyncio.run(create_with_rattler(environment_file, prefix))
    elif manager:
        create_with_manager(manager, environment_file, prefix)
    else:
        bootstrap_rattler(environment_file, prefix)


if __name__ == "__main__":
    main()
