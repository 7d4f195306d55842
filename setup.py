"""The rest is in setup.cfg, which cannot both find packages and add configs/ as one."""

from setuptools import find_packages, setup

setup(packages=[*find_packages(include=["motor_jax*"]), "motor_jax.configs"])
