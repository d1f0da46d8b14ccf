//! The leaks that an audit can plant in its own runs, to show that it catches them.

/// A mistake that is made on purpose. Nothing but an audit ever names one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leak {
    /// A vault's dummy follows from the block's id.
    RepeatedDummy,
    /// A vault seals all slots of a run under one nonce.
    RepeatedNonce,
    /// A block whose record still waits probes a fresh partition.
    WaitingElsewhere,
    /// An absent block probes the partition of its new label.
    LabelProbedTwice,
    /// An eviction does not read the records that were replaced during a lag.
    SkippedStale,
    /// Commands do not pad files.
    UnpaddedFiles,
    /// A mount does not pad its bursts.
    UnpaddedMount,
    /// A steady mount makes no batch in a turn that nobody wants.
    SkippedTurns,
    /// A steady mount writes a batch as soon as its caller's work is done.
    UnevenTurns,
    /// A shuffle leaves everything in the same order.
    SameOrder,
    /// A gateway answers at once with a block that it has read lately.
    AnsweredFromCache,
    /// A gateway lets a read wait for another of the same block, and share its answer.
    JoinedRead,
    /// A key that was found is hidden by the same noise every time.
    SameNoise,
    /// An entry stays on its path.
    SameLeaf,
    /// An entry's new leaf is its old one plus 159.
    PredictableLeaf,
    /// An index is opened, and missing from the protocol's list of what it opens.
    OpenedSecret,
    /// Messages are masked by a generator that their receiver has too.
    KnownMask,
    /// One party knows all of a permutation.
    KnownOrder,
    /// One message of the whole run carries a share without a mask.
    RareMessage,
    /// The workers' connections, which large steps use, carry shares without a mask.
    LaneMessage,
    /// A frame is revealed without its shuffle.
    UnshuffledReveal,
    /// All point functions grow from the same seeds.
    SameSeed,
    /// A sort opens comparisons of keys that may be equal.
    TiedKeys,
}

impl Leak {
    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::RepeatedDummy => "repeated-dummy",
            Self::RepeatedNonce => "repeated-nonce",
            Self::WaitingElsewhere => "waiting-elsewhere",
            Self::LabelProbedTwice => "label-probed-twice",
            Self::SkippedStale => "skipped-stale",
            Self::UnpaddedFiles => "unpadded-files",
            Self::UnpaddedMount => "unpadded-mount",
            Self::SkippedTurns => "skipped-turns",
            Self::UnevenTurns => "uneven-turns",
            Self::SameOrder => "same-order",
            Self::AnsweredFromCache => "answered-from-cache",
            Self::JoinedRead => "joined-read",
            Self::SameNoise => "same-noise",
            Self::SameLeaf => "same-leaf",
            Self::PredictableLeaf => "predictable-leaf",
            Self::OpenedSecret => "opened-secret",
            Self::KnownMask => "known-mask",
            Self::KnownOrder => "known-order",
            Self::RareMessage => "rare-message",
            Self::LaneMessage => "lane-message",
            Self::UnshuffledReveal => "unshuffled-reveal",
            Self::TiedKeys => "tied-keys",
            Self::SameSeed => "same-seed",
        }
    }
}
