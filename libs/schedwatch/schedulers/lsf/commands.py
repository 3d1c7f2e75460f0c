"""Runs LSF's commands, with only the options that IBM's LSF, volclava and OpenLava all have."""

from schedwatch.schedulers.commands import Commands


class LsfCommands(Commands):
    # Times are printed in the command's own zone. Without LSB_NTRIES it would wait for a dead master for ever.
    SETTINGS = {"TZ": "UTC", "LC_ALL": "C", "LSB_NTRIES": "1"}
    FILTERS = (
        *("LSB_BJOBS_FORMAT", "LSB_BHOSTS_FORMAT", "LSB_BQUEUES_FORMAT", "LSB_BUSERS_FORMAT"),
        *("LSF_LSHOSTS_FORMAT", "LSF_LSLOAD_FORMAT", "LSB_BJOBS_PENDREASON_LEVEL", "LSF_LANG"),
    )
    IF_MISSING = "source LSF's profile.lsf before schedwatch starts, or give a command_prefix"
    IF_FAILED = "check that LSF's master is up, and that `lsid` and `bhosts` work for this user"
