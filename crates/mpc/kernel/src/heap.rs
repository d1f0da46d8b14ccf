//! The C library's heap.

/// Makes all threads that start from now on share one heap. Otherwise each gets its own, which keeps
/// the memory of that thread's largest job, and the process outgrows its budget.
#[allow(unsafe_code, reason = "a setting of the allocator, which changes no content")]
pub fn use_one_heap() {
    // SAFETY: the call takes no pointer, and locks the heap itself. If it is refused, nothing changes.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}
