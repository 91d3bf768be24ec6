; The native thread pool. It sleeps and wakes through CPython's portable locks, which need no GIL.
;
; A pool is one 256-byte cell for itself, then one for each worker.
;   pool:   0 busy (i32), 8 the most threads for a job or 0, 16 the lock that the caller sleeps on,
;           128 the caller's share
;   worker: 0 state (i32), 8 its own lock, 16 the share on offer, 24 its pool, 128 its own share
;   share:  0 next unit, 64 kernel, 72 data, 80 end, 88 chunk, 96 the job's first share, 104 its last
;
; A job is split into shares of neighbouring units. A thread works through its own, whose data
; its cache may hold from the last chunk or the last launch, and then helps with the others.
;
; A worker's states:
;   0 idle and spinning      1 asleep      2 offered a job
;   3 working                4 working, with the caller asleep until it is done
; The caller takes back an offer that is still open when the work runs out, so it never waits
; for a thread to wake.

declare i32 @PyThread_acquire_lock(ptr, i32)
declare i32 @PyThread_acquire_lock_timed(ptr, i64, i32)
declare void @PyThread_release_lock(ptr)

define internal void @prepare(ptr %share, i64 %begin, i64 %end, ptr %kernel, ptr %data, i64 %chunk,
                              ptr %first, ptr %last) nounwind {
  %kernel.at = getelementptr i8, ptr %share, i64 64
  %data.at = getelementptr i8, ptr %share, i64 72
  %end.at = getelementptr i8, ptr %share, i64 80
  %chunk.at = getelementptr i8, ptr %share, i64 88
  %first.at = getelementptr i8, ptr %share, i64 96
  %last.at = getelementptr i8, ptr %share, i64 104
  store i64 %begin, ptr %share
  store ptr %kernel, ptr %kernel.at
  store ptr %data, ptr %data.at
  store i64 %end, ptr %end.at
  store i64 %chunk, ptr %chunk.at
  store ptr %first, ptr %first.at
  store ptr %last, ptr %last.at
  ret void
}

; Runs a share's next chunk, and returns whether there may be more. A failure ends every share:
; it shows in the first word of the data. %count is how many chunks the thread has run.
; This is guided self-scheduling: far from the share's end, it takes up to four chunks as one.
define internal i1 @run_chunk(ptr %share, ptr %count) nounwind {
  %kernel.at = getelementptr i8, ptr %share, i64 64
  %data.at = getelementptr i8, ptr %share, i64 72
  %units.at = getelementptr i8, ptr %share, i64 80
  %chunk.at = getelementptr i8, ptr %share, i64 88
  %kernel = load ptr, ptr %kernel.at
  %data = load ptr, ptr %data.at
  %units = load i64, ptr %units.at
  %chunk = load i64, ptr %chunk.at
  %next = load atomic i64, ptr %share monotonic, align 8
  %left = call i64 @llvm.usub.sat.i64(i64 %units, i64 %next)
  %quarter = lshr i64 %left, 2
  %four = call i64 @llvm.ushl.sat.i64(i64 %chunk, i64 2)
  %guided = call i64 @llvm.umin.i64(i64 %quarter, i64 %four)
  %size = call i64 @llvm.umax.i64(i64 %guided, i64 %chunk)
  %begin = atomicrmw add ptr %share, i64 %size monotonic
  %failure = load atomic i64, ptr %data monotonic, align 8
  %sound = icmp eq i64 %failure, 0
  %some = icmp ult i64 %begin, %units
  %wanted = and i1 %sound, %some
  br i1 %wanted, label %run, label %none
run:
  %full = add i64 %begin, %size
  %more = icmp ult i64 %full, %units
  %end = select i1 %more, i64 %full, i64 %units
  %status = call i32 %kernel(ptr %data, i64 %begin, i64 %end, ptr %share, i64 %chunk, i64 %units)
  %passed = icmp eq i32 %status, 0
  br i1 %passed, label %tally, label %failed
tally:
  %before = load i32, ptr %count
  %after = add i32 %before, 1
  store i32 %after, ptr %count
  %phase = urem i32 %after, 4
  %due = icmp eq i32 %phase, 0
  br i1 %due, label %poll, label %done
poll:
  call i32 @poll_signals(ptr %data)
  br label %done
done:
  ret i1 %more
failed:
  store atomic i64 %units, ptr %share monotonic, align 8
  br label %none
none:
  ret i1 false
}

; Empties each share, starting with %own. No address comes from a load, so the cache misses overlap.
define internal void @work(ptr %own) nounwind {
entry:
  %count = alloca i32
  store i32 0, ptr %count
  %first.at = getelementptr i8, ptr %own, i64 96
  %last.at = getelementptr i8, ptr %own, i64 104
  %first = load ptr, ptr %first.at
  %last = load ptr, ptr %last.at
  br label %look
look:
  %share = phi ptr [%own, %entry], [%following, %move]
  %end.at = getelementptr i8, ptr %share, i64 80
  %end = load i64, ptr %end.at
  %next = load atomic i64, ptr %share monotonic, align 8
  %some = icmp ult i64 %next, %end
  br i1 %some, label %run, label %move
run:
  %more = call i1 @run_chunk(ptr %share, ptr %count)
  br i1 %more, label %run, label %move
move:
  %beyond = getelementptr i8, ptr %share, i64 256
  %wraps = icmp eq ptr %share, %last
  %following = select i1 %wraps, ptr %first, ptr %beyond
  %round = icmp eq ptr %following, %own
  br i1 %round, label %done, label %look
done:
  ret void
}

; Returns whether the state has left %value. 2,000 turns take some tens of microseconds.
define internal i1 @spin_while(ptr %state, i32 %value, i32 %turns) nounwind {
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
  %patient = icmp ult i32 %next, %turns
  br i1 %patient, label %look, label %tired
left:
  ret i1 true
tired:
  ret i1 false
}

; Waking takes longer than a small launch. So a worker that is woken within a millisecond spins for
; longer the next time, and one that sleeps for longer goes back to a brief spin.
define void @worker(ptr %cell) nounwind {
entry:
  %lock.at = getelementptr i8, ptr %cell, i64 8
  %share.at = getelementptr i8, ptr %cell, i64 16
  %pool.at = getelementptr i8, ptr %cell, i64 24
  %lock = load ptr, ptr %lock.at
  %pool = load ptr, ptr %pool.at
  %caller.at = getelementptr i8, ptr %pool, i64 16
  %caller = load ptr, ptr %caller.at
  %turns.at = alloca i32
  store i32 2000, ptr %turns.at
  br label %idle
idle:
  %turns = load i32, ptr %turns.at
  %offered = call i1 @spin_while(ptr %cell, i32 0, i32 %turns)
  br i1 %offered, label %accept, label %drowsy
drowsy:
  %dozed = cmpxchg ptr %cell, i32 0, i32 1 acq_rel acquire
  %asleep = extractvalue {i32, i1} %dozed, 1
  br i1 %asleep, label %nap, label %accept
nap:
  %more = mul i32 %turns, 4
  %longer = call i32 @llvm.umin.i32(i32 %more, i32 32000)
  store i32 %longer, ptr %turns.at
  %roused = call i32 @PyThread_acquire_lock_timed(ptr %lock, i64 1000, i32 0)
  %quiet = icmp eq i32 %roused, 0
  br i1 %quiet, label %sleep, label %accept
sleep:
  store i32 2000, ptr %turns.at
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %accept
accept:
  %taken = cmpxchg ptr %cell, i32 2, i32 3 acq_rel acquire
  %mine = extractvalue {i32, i1} %taken, 1
  br i1 %mine, label %work, label %idle
work:
  %share = load ptr, ptr %share.at
  call void @work(ptr %share)
  %was = atomicrmw xchg ptr %cell, i32 0 acq_rel
  %awaited = icmp eq i32 %was, 4
  br i1 %awaited, label %wake, label %idle
wake:
  call void @PyThread_release_lock(ptr %caller)
  br label %idle
}

define internal void @offer(ptr %cell, ptr %share) nounwind {
  %share.at = getelementptr i8, ptr %cell, i64 16
  store ptr %share, ptr %share.at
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
define internal void @dismiss(ptr %cell, ptr %pool, ptr %data) nounwind {
entry:
  %state = load atomic i32, ptr %cell acquire, align 4
  %open = icmp eq i32 %state, 2
  br i1 %open, label %withdraw, label %wait
withdraw:
  cmpxchg ptr %cell, i32 2, i32 0 acq_rel acquire
  br label %wait
wait:
  %finished = call i1 @spin_while(ptr %cell, i32 3, i32 8000)
  br i1 %finished, label %done, label %drowsy
drowsy:
  %dozed = cmpxchg ptr %cell, i32 3, i32 4 acq_rel acquire
  %asleep = extractvalue {i32, i1} %dozed, 1
  br i1 %asleep, label %sleep, label %done
sleep:
  %lock.at = getelementptr i8, ptr %pool, i64 16
  %lock = load ptr, ptr %lock.at
  %woken = call i32 @PyThread_acquire_lock_timed(ptr %lock, i64 50000, i32 0)
  %waiting = icmp eq i32 %woken, 0
  br i1 %waiting, label %poll, label %done
poll:
  call i32 @poll_signals(ptr %data)
  br label %sleep
done:
  ret void
}

define internal ptr @share_of(ptr %pool, i64 %thread, i64 %shares) nounwind {
  %number = urem i64 %thread, %shares
  %share = getelementptr [256 x i8], ptr %pool, i64 %number, i64 128
  ret ptr %share
}

; Runs a whole job with up to %helpers workers, which must be at least 1. While another caller
; has the pool, this one works alone and asks again after each chunk.
define internal void @spread(ptr %data, i64 %chunk, i64 %units, ptr %kernel, ptr %pool,
                             i64 %helpers, i64 %shares) nounwind {
entry:
  %job = alloca [128 x i8], align 64
  %count = alloca i32
  store i32 0, ptr %count
  call void @prepare(ptr %job, i64 0, i64 %units, ptr %kernel, ptr %data, i64 %chunk,
                     ptr %job, ptr %job)
  br label %ask
ask:
  %asked = cmpxchg ptr %pool, i32 0, i32 1 acquire monotonic
  %granted = extractvalue {i32, i1} %asked, 1
  br i1 %granted, label %divide, label %alone
alone:
  %more = call i1 @run_chunk(ptr %job, ptr %count)
  br i1 %more, label %ask, label %done
divide:
  %reached = load i64, ptr %job
  %start = call i64 @llvm.umin.i64(i64 %reached, i64 %units)
  %own = call ptr @share_of(ptr %pool, i64 0, i64 %shares)
  %others = sub i64 %shares, 1
  %last = call ptr @share_of(ptr %pool, i64 %others, i64 %shares)
  br label %dividing
dividing:
  %number = phi i64 [0, %divide], [%number.next, %dividing]
  %begin = phi i64 [%start, %divide], [%end, %dividing]
  %number.next = add i64 %number, 1
  %rest = sub i64 %units, %begin
  %takers = sub i64 %shares, %number
  %size = udiv i64 %rest, %takers
  %end = add i64 %begin, %size
  %share = call ptr @share_of(ptr %pool, i64 %number, i64 %shares)
  call void @prepare(ptr %share, i64 %begin, i64 %end, ptr %kernel, ptr %data, i64 %chunk,
                     ptr %own, ptr %last)
  %divide.more = icmp ult i64 %number.next, %shares
  br i1 %divide.more, label %dividing, label %offering
offering:
  %first = phi i64 [1, %dividing], [%first.next, %offering]
  %offeree = getelementptr [256 x i8], ptr %pool, i64 %first
  %offered = call ptr @share_of(ptr %pool, i64 %first, i64 %shares)
  call void @offer(ptr %offeree, ptr %offered)
  %first.next = add i64 %first, 1
  %offer.more = icmp ult i64 %first, %helpers
  br i1 %offer.more, label %offering, label %work
work:
  call void @work(ptr %own)
  br label %dismissing
dismissing:
  %second = phi i64 [1, %work], [%second.next, %dismissing]
  %helper = getelementptr [256 x i8], ptr %pool, i64 %second
  call void @dismiss(ptr %helper, ptr %pool, ptr %data)
  %second.next = add i64 %second, 1
  %dismiss.more = icmp ult i64 %second, %helpers
  br i1 %dismiss.more, label %dismissing, label %release
release:
  store atomic i32 0, ptr %pool release, align 4
  br label %done
done:
  ret void
}

define void @run(ptr %data, i64 %chunk, i64 %units, ptr %kernel, ptr %pool, i64 %wanted) nounwind {
  %most.at = getelementptr i8, ptr %pool, i64 8
  %most = load atomic i64, ptr %most.at monotonic, align 8
  %allowed = sub i64 %most, 1
  %helpers = call i64 @llvm.umin.i64(i64 %wanted, i64 %allowed)
  %threads = add i64 %helpers, 1
  call void @spread(ptr %data, i64 %chunk, i64 %units, ptr %kernel, ptr %pool, i64 %helpers,
                    i64 %threads)
  ret void
}

; On the calling thread alone, but in chunks, so that it can be interrupted.
define void @run_alone(ptr %data, i64 %chunk, i64 %units, ptr %kernel) nounwind {
  %job = alloca [128 x i8], align 64
  call void @prepare(ptr %job, i64 0, i64 %units, ptr %kernel, ptr %data, i64 %chunk,
                     ptr %job, ptr %job)
  call void @work(ptr %job)
  ret void
}

; With one share for all, for a kernel that takes further chunks itself.
define void @run_undivided(ptr %data, i64 %chunk, i64 %units, ptr %kernel, ptr %pool,
                           i64 %helpers) nounwind {
  call void @spread(ptr %data, i64 %chunk, i64 %units, ptr %kernel, ptr %pool, i64 %helpers, i64 1)
  ret void
}
