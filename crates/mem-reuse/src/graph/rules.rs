//! The assumptions under which a plan is safe.

const DEVICE_ALIGNMENT: u64 = 512;
const COLLECTIVE_GUARD_BYTES: u64 = 512;
/// `device_abstraction::ASCEND_PADDING_BYTES`, as the planner knows no device. A test of the executor compares them.
const SPARE_BYTES: u64 = 32;

/// How sizes are padded and offsets aligned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Profile {
    /// At least 32 spare bytes after the data, rounded up to 512; 512 guard bytes around a collective's data.
    #[default]
    Ascend,
    /// Rounded up to 512.
    Aligned,
    /// As given, at any offset. Not for a real device.
    Exact,
}

impl Profile {
    /// Every profile.
    pub const ALL: &[Profile] = &[Profile::Ascend, Profile::Aligned, Profile::Exact];

    /// The name used in files and on the command line.
    pub const fn name(self) -> &'static str {
        match self {
            Profile::Ascend => "ascend",
            Profile::Aligned => "aligned",
            Profile::Exact => "exact",
        }
    }

    /// What every buffer's offset is a multiple of.
    pub const fn alignment(self) -> u64 {
        if matches!(self, Profile::Exact) {
            1
        } else {
            DEVICE_ALIGNMENT
        }
    }

    /// The bytes kept free before and after a collective's inputs, and its outputs.
    pub const fn guard_bytes(self) -> u64 {
        if matches!(self, Profile::Ascend) {
            COLLECTIVE_GUARD_BYTES
        } else {
            0
        }
    }

    /// The room that `bytes` of data take, or `None` past 2^64.
    pub fn padded(self, bytes: u64) -> Option<u64> {
        bytes
            .checked_add(if self == Profile::Ascend {
                SPARE_BYTES
            } else {
                0
            })?
            .checked_next_multiple_of(self.alignment())
    }
}

/// What orders kernels, besides data and events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Streams {
    /// Kernels of one stream run in the plan's order.
    #[default]
    AsGiven,
    /// All kernels run on one stream, in the plan's order. Copies to and from the host keep theirs.
    Single,
    /// Nothing: the plan is safe under every order that data and events allow.
    AnyOrder,
}

impl Streams {
    /// Every mode.
    pub const ALL: &[Streams] = &[Streams::AsGiven, Streams::Single, Streams::AnyOrder];

    /// The name used in files.
    pub const fn name(self) -> &'static str {
        match self {
            Streams::AsGiven => "as-given",
            Streams::Single => "single",
            Streams::AnyOrder => "any-order",
        }
    }
}

macro_rules! rules {
    ($($(#[$doc:meta])* $field:ident, $setter:ident: $kind:ty = $default:expr;)*) => {
        /// What a plan may assume about its runtime. A [`Placement`](crate::Placement) records them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[must_use]
        pub struct Rules {
            $($field: $kind,)*
        }

        impl Default for Rules {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl Rules {
            /// The defaults.
            pub fn new() -> Self {
                Self::default()
            }

            $(
                $(#[$doc])*
                pub fn $field(&self) -> $kind {
                    self.$field
                }

                #[doc = concat!("Sets [`", stringify!($field), "`](Self::", stringify!($field), ").")]
                pub fn $setter(self, $field: $kind) -> Self {
                    Self { $field, ..self }
                }
            )*
        }
    };
}

rules! {
    /// The size rules. Default: [`Profile::Ascend`].
    profile, with_profile: Profile = Profile::Ascend;
    /// What orders kernels. Default: [`Streams::AsGiven`].
    streams, with_streams: Streams = Streams::AsGiven;
    /// Whether graph inputs may be overwritten after their last reader. Default: no.
    donate_inputs, with_donate_inputs: bool = false;
    /// Whether summary tensors are kept to the end. Default: yes.
    keep_summaries, with_keep_summaries: bool = true;
    /// Whether buffers share bytes at all. Without it, only `view_of` and `overwrites` do. Default: yes.
    reuse, with_reuse: bool = true;
    /// Whether the planner also chooses the order of kernels. Default: no.
    reorder, with_reorder: bool = false;
    /// Whether `may_overwrite` is used. Default: yes.
    in_place, with_in_place: bool = true;
    /// Whether `may_lie_in` is used. Default: yes.
    concat_parts, with_concat_parts: bool = true;
    /// Whether `may_view` is used. Default: yes.
    slice_views, with_slice_views: bool = true;
}

impl Rules {
    /// The rules inside a body, whose inputs a loop writes again and so cannot donate.
    pub(crate) fn for_body(self) -> Self {
        self.with_donate_inputs(false)
    }
}
