from xchain.console.models import Task
from xchain.core.models import Alert, Pace, Process, Tally

__all__ = ["Alert", "Pace", "Process", "Tally", "Task"]
