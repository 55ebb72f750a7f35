from kprof.plan.settings import Count, TaskSpec, Timed


class SortSettings(Timed):
    axes = ("items",)

    items: Count = 1000

    def task_specs(self):
        return (TaskSpec("profile", "kprof.kinds.sort.run:profile"),)
