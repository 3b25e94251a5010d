#!/usr/bin/env python3
import multiprocessing


def square(number: int) -> int:
    return number * number


if __name__ == "__main__":
    with multiprocessing.get_context("forkserver").Pool(2) as pool:
        print(pool.map(square, range(5)))
        pool.close()
        pool.join()
