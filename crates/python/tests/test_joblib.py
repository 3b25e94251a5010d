"""The joblib back end, judged by scikit-learn's own results."""

import gc
import os

import joblib
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier

import rota
import rota.joblib
from calls import inverse, square, where
from support import Cluster, until


def test_a_grid_search_gives_what_a_local_one_does(cluster: Cluster) -> None:
    def search() -> object:
        grid = {"max_depth": [1, 2, 3, 5], "min_samples_leaf": [1, 5, 20]}
        fitted = GridSearchCV(DecisionTreeClassifier(random_state=0), grid).fit(*load_iris(return_X_y=True))
        return fitted.best_params_, list(fitted.cv_results_["mean_test_score"])

    local = search()
    with joblib.parallel_config(backend="rota", n_jobs=2, name="search"):
        assert search() == local
    assert [job.name for job in rota.jobs(all=True)] == ["search"]


def test_workers_last_from_one_parallel_to_the_next_and_are_then_given_back(cluster: Cluster) -> None:
    with joblib.parallel_config(backend="rota", cpus=2, idle_timeout=1000):
        assert joblib.effective_n_jobs(-1) == 2
        places = {place for _ in range(3) for place in joblib.Parallel()(joblib.delayed(where)() for _ in range(9))}
        assert len(places) <= 2
        assert os.getpid() not in {pid for _, pid in places}
        with pytest.raises(ZeroDivisionError):
            joblib.Parallel()(joblib.delayed(inverse)(number) for number in [1, 0, 2])
        assert joblib.Parallel()([joblib.delayed(inverse)(2)]) == [0.5]
    gc.collect()
    until(lambda: not rota.jobs())


def test_an_executor_that_is_given_keeps_its_workers(cluster: Cluster) -> None:
    with rota.Executor(1, idle_timeout=1000) as executor, joblib.parallel_config(backend="rota", executor=executor):
        first, second = (joblib.Parallel()([joblib.delayed(where)()]) for _ in range(2))
        squares = joblib.Parallel(return_as="generator")(joblib.delayed(square)(number) for number in range(500))
        assert (first, list(squares)) == (second, [number**2 for number in range(500)])
