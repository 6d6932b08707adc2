import asyncio

from bot.fairness import FairLock, FairQueue, current_user_id


async def test_waiters_are_served_in_rotation_and_a_cancelled_one_is_skipped():
    lock, order = FairLock(lambda: 0), []

    async def hold_lock(name):
        current_user_id.set(name[0])
        async with lock.hold_lock():
            order.append(name)

    async with lock.hold_lock():
        tasks = [asyncio.create_task(hold_lock(name)) for name in ("a1", "a2", "a3", "a4", "b1", "c1")]
        await asyncio.sleep(0)  # Lets each task reach the lock.
        tasks[1].cancel()
    tasks[0].cancel()
    await asyncio.wait(tasks)
    assert (order, lock.is_locked) == (["b1", "c1", "a3", "a4"], False)


def create_queue(*names):
    queue = FairQueue()
    for name in names:
        queue.add(name[0], name)
    return queue


def test_a_new_person_precedes_one_with_a_backlog():
    queue = create_queue("a1", "a2")
    assert queue.pop() == "a1"
    queue.add("b", "b1")
    assert list(iter(queue.pop, None)) == ["b1", "a2"]


def test_new_people_do_not_starve_a_backlog():
    queue = create_queue("a1", "a2", *(f"{user}1" for user in "bcdefghijklm"))
    assert list(iter(queue.pop, None)).index("a2") == 8


def test_a_retry_keeps_its_position():
    queue = create_queue("a1", "a2", "a3", "b1", "b2")
    assert [queue.pop() for _ in range(3)] == ["a1", "b1", "a2"]
    queue.add("a", "a2", is_retry=True)
    assert list(iter(queue.pop, None)) == ["a2", "b2", "a3"]
