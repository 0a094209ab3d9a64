//! One tensor in a dump, and reading its values.

use std::fs::File;
use std::io::{Cursor, Read, Seek, SeekFrom, Take};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Figures;
use super::source::Source;
use crate::files::write_whole;
use crate::npy::Encoder;
use crate::{DumpError, HostOrder, Layout, LayoutError, Result, Slot, Statistics, TensorDesc};

/// Data is read this much at a time. It is a multiple of every element's width, and fits the second-level cache.
pub(crate) const CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone, Debug)]
pub(crate) enum Data {
    /// In the device's layout.
    Device {
        offset: u64,
    },
    /// In a `.npy` file, whose dimensions are taken as they are.
    Array {
        offset: u64,
        column_major: bool,
    },
    Figures(Box<Figures>),
}

/// A tensor in a dump: its values, or only figures about them.
#[derive(Clone, Debug)]
pub struct StoredTensor {
    path: Arc<Path>,
    slot: Slot,
    desc: TensorDesc,
    bytes: u64,
    /// Of those, the bytes that a truncated file lacks.
    missing: u64,
    pub(crate) data: Data,
    pub(super) overwritten: bool,
    /// Nothing is to be learnt from it: it is memory that nothing has written yet, such as the buffer of a receive,
    /// or an input in a dump that flags whole kernels.
    pub(crate) unjudged: bool,
    pub(super) operand: Option<Box<str>>,
    /// The name of the file in which msprobe saved its values.
    pub(super) values_file: Option<Box<str>>,
}

impl StoredTensor {
    pub(super) fn new(
        source: &Source<'_>,
        slot: Slot,
        desc: TensorDesc,
        bytes: u64,
        data: Data,
    ) -> Self {
        let missing = match data {
            Data::Device { offset } | Data::Array { offset, .. } => {
                let present = source.len.saturating_sub(offset);
                let width = desc.data_type.width().unwrap_or(1) as u64;
                bytes.saturating_sub(present - present % width)
            }
            Data::Figures(_) => 0,
        };
        Self {
            path: source.path.clone(),
            missing,
            slot,
            desc,
            bytes,
            data,
            overwritten: false,
            unjudged: false,
            operand: None,
            values_file: None,
        }
    }

    /// The file that it is in.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its place among the kernel's operands.
    pub fn slot(&self) -> Slot {
        self.slot
    }

    /// Its place in msprobe's entry, such as `input_args.0` or `parameters.weight`.
    pub fn operand(&self) -> Option<&str> {
        self.operand.as_deref()
    }

    /// Whether its values are not those that the kernel read or made.
    pub(crate) fn is_meaningless(&self) -> bool {
        self.overwritten || self.unjudged
    }

    pub(crate) fn is_one_number(&self) -> bool {
        self.desc.shape.iter().all(|&dim| dim == 1)
    }

    pub(crate) fn is_bool(&self) -> bool {
        self.desc.data_type == crate::DataType::BOOL
    }

    /// Whether its type and size leave no room for NaN or infinity.
    pub(crate) fn is_always_finite(&self) -> bool {
        self.desc.shape.contains(&0) || self.desc.data_type.is_always_finite()
    }

    /// Whether its file ends before its last value.
    pub(crate) fn is_cut(&self) -> bool {
        self.missing > 0
    }

    /// Whether it has all its values, or at least their extremes.
    pub(crate) fn is_whole_account(&self) -> bool {
        !self.is_cut() && self.figures().is_none_or(|figures| figures.max.is_some())
    }

    /// Its type, layout and shapes.
    pub fn desc(&self) -> &TensorDesc {
        &self.desc
    }

    /// Its size on the device.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether it is an input that shares its address with an output. The device dumps a task after it has
    /// run, so the values are then not those that the kernel read.
    pub(crate) fn is_overwritten(&self) -> bool {
        self.overwritten
    }

    /// The line of a table that stands for it, if the dump has no values.
    pub fn figures(&self) -> Option<&Figures> {
        match &self.data {
            Data::Figures(figures) => Some(figures),
            _ => None,
        }
    }

    /// The bytes that reading it takes.
    pub(crate) fn stored_bytes(&self) -> u64 {
        if self.figures().is_some() {
            0
        } else {
            self.bytes - self.missing
        }
    }

    /// Its layout for a host whose dimensions are in `order`.
    pub fn layout(&self, order: HostOrder) -> Result<Layout, LayoutError> {
        match self.data {
            Data::Array { column_major, .. } => {
                let layout = Layout::new(
                    &TensorDesc::new(self.desc.data_type, &self.desc.shape),
                    order,
                )?;
                Ok(if column_major {
                    layout.column_major()
                } else {
                    layout
                })
            }
            _ => Layout::new(&self.desc, order),
        }
    }

    /// The layout in whichever order fits the shapes, or else the elements as stored.
    pub(crate) fn any_layout(&self, preferred: HostOrder) -> Option<Layout> {
        let fitting = [preferred]
            .into_iter()
            .chain(HostOrder::ALL)
            .find_map(|order| self.layout(order).ok());
        fitting.or_else(|| Layout::as_stored(&self.desc))
    }

    /// The figures of its values, without the layout's padding, in one pass and little memory. `None` if the
    /// dump has no values or their type cannot be decoded.
    pub fn statistics(&self) -> Result<Option<Statistics>> {
        self.statistics_in(HostOrder::default())
    }

    pub(crate) fn statistics_in(&self, order: HostOrder) -> Result<Option<Statistics>> {
        let (None, Some(mut statistics), Some(layout)) = (
            self.figures(),
            Statistics::new(self.desc.data_type),
            self.any_layout(order),
        ) else {
            return Ok(None);
        };
        self.chunks(|offset, chunk| {
            layout.without_padding(offset, chunk, |values| statistics.push(values));
            Ok(())
        })?;
        Ok(Some(statistics))
    }

    /// Writes it as the `.npy` file `name` in `folder`, and returns the path.
    ///
    /// With a `layout` it is put in host layout, which takes twice its size in memory unless the order stays the
    /// same; without one it is written as stored. Types that NumPy lacks are widened.
    pub(crate) fn write_npy(
        &self,
        layout: Option<&Layout>,
        folder: &Path,
        name: &str,
    ) -> Result<PathBuf> {
        let (shape, bytes) = layout.map_or((self.desc.shape(), self.bytes), |layout| {
            (layout.host_shape(), layout.host_bytes() as u64)
        });
        let mut encoder = Encoder::new(self.desc.data_type, shape, bytes);
        write_whole(folder, name, |file, path| {
            encoder
                .write_header(file)
                .map_err(DumpError::writing(path))?;
            let mut write =
                |bytes: &[u8]| encoder.write(file, bytes).map_err(DumpError::writing(path));
            match layout.filter(|layout| !layout.is_identity()) {
                Some(layout) => write(&self.to_host(layout)?),
                None => self.chunks(|_, chunk| write(chunk)),
            }
        })
    }

    /// Its elements in host layout, in its own type.
    pub fn to_host(&self, layout: &Layout) -> Result<Vec<u8>> {
        let zeroed = |len: u64| {
            let mut bytes = Vec::new();
            let len = usize::try_from(len)
                .ok()
                .filter(|&len| bytes.try_reserve_exact(len).is_ok());
            let no_room = || {
                DumpError::unreadable(&self.path, format!("{} does not fit in memory", self.slot))
            };
            bytes.resize(len.ok_or_else(no_room)?, 0);
            Ok::<_, DumpError>(bytes)
        };
        let mut file = self.open()?;
        let mut device = zeroed(self.bytes)?;
        file.read_exact(&mut device)
            .map_err(DumpError::reading(&self.path))?;
        let mut host = zeroed(layout.host_bytes() as u64)?;
        layout.to_host(&device, &mut host)?;
        Ok(host)
    }

    /// Like [`Self::to_host`], but straight from the file where that has the same order.
    pub(crate) fn host_reader(&self, layout: Option<&Layout>) -> Result<Box<dyn Read>> {
        Ok(match layout.filter(|layout| !layout.is_identity()) {
            Some(layout) => Box::new(Cursor::new(self.to_host(layout)?)),
            None => Box::new(self.open()?),
        })
    }

    pub(super) fn open(&self) -> Result<Take<File>> {
        let (Data::Device { offset } | Data::Array { offset, .. }) = self.data else {
            return Err(DumpError::unreadable(
                &self.path,
                "it holds statistics only; dump with saved_data \"tensor\"",
            ));
        };
        let mut file = File::open(&self.path).map_err(DumpError::reading(&self.path))?;
        file.seek(SeekFrom::Start(offset))
            .map_err(DumpError::reading(&self.path))?;
        Ok(file.take(self.bytes))
    }

    /// Passes on the bytes that its file has, as stored, each piece with its offset.
    pub(crate) fn chunks(&self, mut take: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        let mut file = self.open()?;
        let bytes = self.stored_bytes() as usize;
        let mut buffer = vec![0; bytes.min(CHUNK_BYTES)];
        for offset in (0..bytes).step_by(CHUNK_BYTES) {
            let chunk = &mut buffer[..(bytes - offset).min(CHUNK_BYTES)];
            file.read_exact(chunk)
                .map_err(DumpError::reading(&self.path))?;
            take(offset, chunk)?;
        }
        Ok(())
    }
}
