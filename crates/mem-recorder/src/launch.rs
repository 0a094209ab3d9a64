//! What is recorded.

use device_abstraction::{DeviceAddress, DeviceBuffer};

/// Bytes of device memory. Address 0 stands for an operand that is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Region {
    /// The first byte.
    pub address: DeviceAddress,
    /// How many bytes.
    pub size: u64,
}

impl Region {
    /// The `size` bytes at `address`.
    pub const fn new(address: DeviceAddress, size: u64) -> Self {
        Self { address, size }
    }

    /// Whether it stands for an absent operand.
    pub const fn is_null(self) -> bool {
        self.address.get() == 0
    }

    /// The address just past it.
    pub const fn end(self) -> DeviceAddress {
        self.address.offset(self.size)
    }

    /// Whether `address` is one of its bytes.
    pub fn contains(self, address: DeviceAddress) -> bool {
        address
            .get()
            .checked_sub(self.address.get())
            .is_some_and(|offset| offset < self.size)
    }
}

impl From<&DeviceBuffer> for Region {
    fn from(buffer: &DeviceBuffer) -> Self {
        Self::new(buffer.address(), buffer.len())
    }
}

/// A kernel launch, to give to [`Recorder::record`](crate::Recorder::record).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Launch<'a> {
    pub(crate) name: &'a str,
    pub(crate) step: u64,
    pub(crate) stream: u32,
    /// Inputs, workspaces and outputs.
    pub(crate) operands: [&'a [Region]; 3],
}

impl<'a> Launch<'a> {
    /// A launch in step 0 on stream 0, with no operands yet.
    #[inline]
    pub fn new(name: &'a str) -> Self {
        Self {
            name,
            step: 0,
            stream: 0,
            operands: [&[]; 3],
        }
    }

    /// Sets the step.
    #[inline]
    pub fn step(self, step: u64) -> Self {
        Self { step, ..self }
    }

    /// Sets the number of the stream.
    #[inline]
    pub fn stream(self, stream: u32) -> Self {
        Self { stream, ..self }
    }

    /// Sets what it reads.
    #[inline]
    pub fn inputs(mut self, inputs: &'a [Region]) -> Self {
        self.operands[0] = inputs;
        self
    }

    /// Sets its scratch memory.
    #[inline]
    pub fn workspaces(mut self, workspaces: &'a [Region]) -> Self {
        self.operands[1] = workspaces;
        self
    }

    /// Sets what it writes.
    #[inline]
    pub fn outputs(mut self, outputs: &'a [Region]) -> Self {
        self.operands[2] = outputs;
        self
    }
}
