//! Typed ids, and references by id or by name.

/// How a spec points at something that may not be declared yet.
#[derive(Clone, Debug)]
pub(crate) enum Target {
    Index(u32),
    Name(Box<str>),
}

macro_rules! id {
    ($id:ident, $reference:ident, $noun:literal) => {
        #[doc = concat!("A ", $noun, "'s position in its graph. Only the builder creates these.")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $id(pub(crate) u32);

        impl $id {
            /// The position in declaration order, for tables of the caller's own.
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }

        #[doc = concat!("A ", $noun, " given by id or by name. A name may be declared later.")]
        #[derive(Clone, Debug)]
        pub struct $reference(pub(crate) Target);

        impl From<$id> for $reference {
            fn from(id: $id) -> Self {
                Self(Target::Index(id.0))
            }
        }

        impl From<&str> for $reference {
            fn from(name: &str) -> Self {
                Self(Target::Name(name.into()))
            }
        }

        impl From<&String> for $reference {
            fn from(name: &String) -> Self {
                name.as_str().into()
            }
        }

        impl From<String> for $reference {
            fn from(name: String) -> Self {
                Self(Target::Name(name.into()))
            }
        }
    };
}

id!(TensorId, TensorRef, "tensor");
id!(KernelId, KernelRef, "kernel");
