"""The thread counts of inference workers."""

from concurrent.futures import ThreadPoolExecutor

import torch

from asrlm.runtime.inference_pool import map_on_inference_threads


def test_workers_use_one_thread_and_preserve_global_thread_count(three_threads):
    actual = list(map_on_inference_threads(lambda item: (item, torch.get_num_threads()), range(9)))
    assert actual == [(item, 1) for item in range(9)]
    with ThreadPoolExecutor(1) as new_thread:
        assert new_thread.submit(torch.get_num_threads).result() == 3
    assert torch.get_num_threads() == 3
