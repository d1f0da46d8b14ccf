//! Which instructions the kernels use, chosen at run time.

#[cfg(target_arch = "x86_64")]
use crate::x86::Features;

/// A set of instructions that this processor has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Isa {
    #[cfg(target_arch = "x86_64")]
    pub(crate) x86: Option<Features>,
}

impl Isa {
    /// The instructions that every processor has.
    pub const PORTABLE: Self = Self {
        #[cfg(target_arch = "x86_64")]
        x86: None,
    };

    /// Returns all the sets that work here, from the portable one to the fastest.
    pub fn available() -> Vec<Self> {
        let all = std::iter::once(Self::PORTABLE);
        #[cfg(target_arch = "x86_64")]
        let all = all.chain(Features::available().map(|features| Self { x86: Some(features) }));
        all.collect()
    }

    /// Returns the fastest set that works here.
    pub fn best() -> Self {
        Self::available().pop().unwrap_or(Self::PORTABLE)
    }

    /// Runs `work`, compiled for these instructions as far as it is inlined. So mark the closure,
    /// and what it calls, `#[inline(always)]`.
    #[inline(always)]
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        if let Some(features) = self.x86 {
            return features.run(work);
        }
        work()
    }
}
