"""The profiler: its schedule is PyTorch's, and its times are the clock's."""

import json
import time

import pytest

import flowshim as torch


@pytest.mark.parametrize("more", [{}, {"repeat": 1, "skip_first": 2}, {"skip_first": 1, "skip_first_wait": 1}])
def test_a_schedule_records_the_same_steps(same_as_torch, more):
    def steps(torch):
        seen = []

        def note(finished):
            seen.append([(e.count, finished.step_num) for e in finished.key_averages() if e.key == "work"])

        schedule = torch.profiler.schedule(wait=1, warmup=1, active=2, **more)
        activities = [torch.profiler.ProfilerActivity.CPU]
        with torch.profiler.profile(activities=activities, schedule=schedule, on_trace_ready=note) as profile:
            for _ in range(10):
                with torch.profiler.record_function("work"):
                    torch.ones(2)
                profile.step()
        return seen, [schedule(step).name for step in range(10)]

    same_as_torch(steps)


def test_events_nest_and_are_shown(tmp_path):
    layer, x = torch.nn.Linear(3, 2), torch.ones(4, 3)
    with torch.profiler.profile(record_shapes=True) as profile, torch.profiler.record_function("step"):
        torch.profiler.record_function("rest")(time.sleep)(0.02)
        for _ in range(2):
            layer(x).sum().backward()
    layer(x)
    sums = {each.key: each for each in profile.key_averages(group_by_input_shape=True)}
    counts = {"step": 1, "rest": 1, "aten::linear": 2, "aten::sum": 2, "autograd::backward": 2}
    assert {key: each.count for key, each in sums.items() if key in counts} == counts
    assert sums["aten::linear"].input_shapes == [[4, 3], [2, 3], [2]]
    assert 20_000 <= sums["rest"].cpu_time_total <= sums["step"].cpu_time_total - sums["step"].self_cpu_time_total
    table = profile.key_averages().table(sort_by="cpu_time_total", row_limit=1).splitlines()
    assert (len(table), table[3].split()[0], table[3].split()[3]) == (6, "step", "100.00%")
    profile.export_chrome_trace(tmp_path / "trace.json")
    assert len(json.loads((tmp_path / "trace.json").read_text())["traceEvents"]) == len(profile.events())


def test_autograds_profiler_warns_of_what_it_leaves_out():
    with pytest.warns(UserWarning, match="ignores profile_memory"):
        profile = torch.autograd.profiler.profile(profile_memory=True)
    with profile:
        torch.ones(2).exp()
    assert [event.name for event in profile.function_events] == ["aten::ones", "aten::exp"]
