"""Scripts for developers. It is a package because detectron2 installs one of the same name."""
