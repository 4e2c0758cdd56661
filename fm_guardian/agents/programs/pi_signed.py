"""The signed build of Pi, which firstmate counts as a harness of its own."""

from fm_guardian.agents.programs import pi

PROGRAM = pi.PROGRAM._replace(name="pi-signed", executable="pi-signed", other_names="", package="")
