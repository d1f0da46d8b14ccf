//! Large arrays that are used at random.

use bytemuck::Zeroable;

/// Allocates zeros, on huge pages if the system grants them. Over gigabytes of ordinary pages,
/// every access at random would also miss the processor's cache of addresses (the TLB).
pub fn scattered_zeros<T: Zeroable>(length: usize) -> Vec<T> {
    let mut zeros = bytemuck::zeroed_vec(length);
    ask_for_huge_pages(&mut zeros);
    zeros
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "advice to the system, which changes no content")]
fn ask_for_huge_pages<T>(array: &mut [T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = array.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_PAGE);
    let length = size_of_val(array).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        let first = start.wrapping_add(skipped);
        let advice = rustix::mm::Advice::LinuxHugepage;
        // SAFETY: the range lies within `array`. If it is refused, accesses are only slower.
        let _ = unsafe { rustix::mm::madvise(first.cast(), length, advice) };
    }
}

#[cfg(not(target_os = "linux"))]
fn ask_for_huge_pages<T>(_: &mut [T]) {}

#[cfg(test)]
mod tests {
    #[test]
    fn arrays_of_any_length_are_zeros() {
        for length in [0, 1, (1 << 19) - 1, 3 << 19] {
            assert!(super::scattered_zeros::<u32>(length) == vec![0; length]);
        }
    }
}
