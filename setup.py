"""Lists what is installed. The project's metadata is in pyproject.toml."""

from pathlib import Path

from setuptools import find_packages, setup

CONFIGS = Path("configs")

setup(
    # configs/ stays at the top of the repository and is installed as sgg_d2/configs/.
    packages=[*find_packages(include=["sgg_d2*"]), "sgg_d2.configs"],
    package_dir={"sgg_d2.configs": str(CONFIGS)},
    package_data={
        "sgg_d2": ["py.typed", "visualization/templates/*", "weights/*"],
        "sgg_d2.configs": [str(path.relative_to(CONFIGS)) for path in CONFIGS.rglob("*.yaml")],
    },
    include_package_data=False,
)
