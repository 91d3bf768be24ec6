; The native thread pool. It sleeps and wakes through CPython's portable locks, which need no GIL.
;
; A pool is one 128-byte cell for itself, then one for each worker.
;   pool:   0 busy (i32), 16 the lock that the caller sleeps on
;   worker: 0 state (i32), 8 its own lock, 16 the job on offer, 24 its pool
;   job:    0 next unit, 64 kernel, 72 data, 80 units, 88 chunk
;
; A worker's states:
;   0 idle and spinning      1 asleep      2 offered a job
;   3 working                4 working, with the caller asleep until it is done
; The caller takes back an offer that is still open when the work runs out, so it never waits
; for a thread to wake.

declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)

; Runs the next chunk, and returns whether there may be more. A failure ends the job.
define internal i1 @run_chunk(ptr %job) nounwind {
  %kernel.at = getelementptr i8, ptr %job, i64 64
  %data.at = getelementptr i8, ptr %job, i64 72
  %units.at = getelementptr i8, ptr %job, i64 80
  %chunk.at = getelementptr i8, ptr %job, i64 88
  %kernel = load ptr, ptr %kernel.at
  %data = load ptr, ptr %data.at
  %units = load i64, ptr %units.at
  %chunk = load i64, ptr %chunk.at
  %begin = atomicrmw add ptr %job, i64 %chunk monotonic
  %some = icmp ult i64 %begin, %units
  br i1 %some, label %run, label %none
run:
  %full = add i64 %begin, %chunk
  %more = icmp ult i64 %full, %units
  %end = select i1 %more, i64 %full, i64 %units
  %status = call i32 %kernel(ptr %data, i64 %begin, i64 %end, ptr %job, i64 %chunk, i64 %units)
  %passed = icmp eq i32 %status, 0
  br i1 %passed, label %done, label %failed
done:
  ret i1 %more
failed:
  store atomic i64 %units, ptr %job monotonic, align 8
  br label %none
none:
  ret i1 false
}

; Spins for some tens of microseconds, and returns whether the state has left %value.
define internal i1 @spin_while(ptr %state, i32 %value) nounwind {
entry:
  br label %look
look:
  %count = phi i32 [0, %entry], [%next, %wait]
  %seen = load atomic i32, ptr %state acquire, align 4
  %same = icmp eq i32 %seen, %value
  br i1 %same, label %wait, label %left
wait:
  call void @relax()
  %next = add i32 %count, 1
  %patient = icmp ult i32 %next, 2000
  br i1 %patient, label %look, label %tired
left:
  ret i1 true
tired:
  ret i1 false
}

define void @worker(ptr %cell) nounwind {
entry:
  %lock.at = getelementptr i8, ptr %cell, i64 8
  %job.at = getelementptr i8, ptr %cell, i64 16
  %pool.at = getelementptr i8, ptr %cell, i64 24
  %lock = load ptr, ptr %lock.at
  %pool = load ptr, ptr %pool.at
  %caller.at = getelementptr i8, ptr %pool, i64 16
  %caller = load ptr, ptr %caller.at
  br label %idle
idle:
  %offered = call i1 @spin_while(ptr %cell, i32 0)
  br i1 %offered, label %accept, label %drowsy
drowsy:
  %dozed = cmpxchg ptr %cell, i32 0, i32 1 acq_rel acquire
  %asleep = extractvalue {i32, i1} %dozed, 1
  br i1 %asleep, label %sleep, label %accept
sleep:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %accept
accept:
  %taken = cmpxchg ptr %cell, i32 2, i32 3 acq_rel acquire
  %mine = extractvalue {i32, i1} %taken, 1
  br i1 %mine, label %work, label %idle
work:
  %job = load ptr, ptr %job.at
  %more = call i1 @run_chunk(ptr %job)
  br i1 %more, label %work, label %finish
finish:
  %was = atomicrmw xchg ptr %cell, i32 0 acq_rel
  %awaited = icmp eq i32 %was, 4
  br i1 %awaited, label %wake, label %idle
wake:
  call void @PyThread_release_lock(ptr %caller)
  br label %idle
}

define internal void @offer(ptr %cell, ptr %job) nounwind {
  %job.at = getelementptr i8, ptr %cell, i64 16
  store ptr %job, ptr %job.at
  %was = atomicrmw xchg ptr %cell, i32 2 acq_rel
  %asleep = icmp eq i32 %was, 1
  br i1 %asleep, label %wake, label %done
wake:
  %lock.at = getelementptr i8, ptr %cell, i64 8
  %lock = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %lock)
  br label %done
done:
  ret void
}

; Returns once the worker is sure not to touch the job again.
define internal void @dismiss(ptr %cell, ptr %pool) nounwind {
  cmpxchg ptr %cell, i32 2, i32 0 acq_rel acquire
  %finished = call i1 @spin_while(ptr %cell, i32 3)
  br i1 %finished, label %done, label %drowsy
drowsy:
  %dozed = cmpxchg ptr %cell, i32 3, i32 4 acq_rel acquire
  %asleep = extractvalue {i32, i1} %dozed, 1
  br i1 %asleep, label %sleep, label %done
sleep:
  %lock.at = getelementptr i8, ptr %pool, i64 16
  %lock = load ptr, ptr %lock.at
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %done
done:
  ret void
}

; Runs a whole job with up to %helpers workers, which must be at least 1. While another caller
; has the pool, this one works alone and asks again after each chunk.
define void @run(ptr %data, i64 %chunk, i64 %units, ptr %kernel, ptr %pool, i64 %helpers) nounwind {
entry:
  %job = alloca [128 x i8], align 64
  %kernel.at = getelementptr i8, ptr %job, i64 64
  %data.at = getelementptr i8, ptr %job, i64 72
  %units.at = getelementptr i8, ptr %job, i64 80
  %chunk.at = getelementptr i8, ptr %job, i64 88
  store i64 0, ptr %job
  store ptr %kernel, ptr %kernel.at
  store ptr %data, ptr %data.at
  store i64 %units, ptr %units.at
  store i64 %chunk, ptr %chunk.at
  br label %ask
ask:
  %asked = cmpxchg ptr %pool, i32 0, i32 1 acquire monotonic
  %granted = extractvalue {i32, i1} %asked, 1
  br i1 %granted, label %offering, label %alone
alone:
  %more.alone = call i1 @run_chunk(ptr %job)
  br i1 %more.alone, label %ask, label %done
offering:
  %first = phi i64 [1, %ask], [%first.next, %offering]
  %offeree = getelementptr [128 x i8], ptr %pool, i64 %first
  call void @offer(ptr %offeree, ptr %job)
  %first.next = add i64 %first, 1
  %offer.more = icmp ult i64 %first, %helpers
  br i1 %offer.more, label %offering, label %work
work:
  %more = call i1 @run_chunk(ptr %job)
  br i1 %more, label %work, label %dismissing
dismissing:
  %second = phi i64 [1, %work], [%second.next, %dismissing]
  %helper = getelementptr [128 x i8], ptr %pool, i64 %second
  call void @dismiss(ptr %helper, ptr %pool)
  %second.next = add i64 %second, 1
  %dismiss.more = icmp ult i64 %second, %helpers
  br i1 %dismiss.more, label %dismissing, label %release
release:
  store atomic i32 0, ptr %pool release, align 4
  br label %done
done:
  ret void
}
