//! Reading `statistic.csv` of any MindSpore release, and the device's table for one task.

use std::io::Read;
use std::str::FromStr;

use csv::{ReaderBuilder, StringRecord, Trim};

use super::{Data, KernelDump, Launch, Source, StoredTensor};
use crate::names::from_cell;
use crate::table::Category;
use crate::tensor::Shape;
use crate::{DataType, Format, Io, Result, Slot, Statistics, TensorDesc};

/// What a table says of a tensor. A figure is `None` where it has no column, or no value.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Figures {
    /// The greatest value.
    pub max: Option<f64>,
    /// The least value.
    pub min: Option<f64>,
    /// The mean.
    pub mean: Option<f64>,
    /// The root of the sum of squares.
    pub l2_norm: Option<f64>,
    /// The count of NaNs.
    pub nan: Option<u64>,
    /// The count of −infinity.
    pub negative_infinity: Option<u64>,
    /// The count of +infinity.
    pub positive_infinity: Option<u64>,
    /// The MD5 or SHA-1 of its bytes, in hexadecimal.
    pub hash: Option<String>,
}

impl From<&Statistics> for Figures {
    fn from(statistics: &Statistics) -> Self {
        let of_values = |figure| (statistics.count > 0).then_some(figure);
        Self {
            max: of_values(statistics.max()),
            min: of_values(statistics.min()),
            mean: of_values(statistics.mean()),
            l2_norm: Some(statistics.l2_norm()),
            nan: Some(statistics.nan),
            negative_infinity: Some(statistics.negative_infinity),
            positive_infinity: Some(statistics.positive_infinity),
            hash: None,
        }
    }
}

/// The delimiter, if a file that starts with these bytes is a table. A spreadsheet may have changed it.
pub(super) fn delimiter(start: &[u8]) -> Option<u8> {
    let text = String::from_utf8_lossy(start);
    let first = text.trim_start_matches('\u{FEFF}').trim_start().lines().next()?.to_ascii_lowercase();
    let is_header =
        !first.contains('\0') && ["op name", "input/output"].iter().any(|column| first.contains(column));
    first.bytes().find(|byte| is_header && b",;\t".contains(byte))
}

/// One line, whose cells are found by the names of their columns.
struct Line<'a> {
    header: &'a StringRecord,
    cells: &'a StringRecord,
}

impl Line<'_> {
    fn text(&self, column: &str) -> Option<&str> {
        let cell = self.cells.get(self.header.iter().position(|name| name.eq_ignore_ascii_case(column))?)?;
        Some(cell).filter(|cell| !matches!(*cell, "" | "null" | "None" | "NA" | "N/A"))
    }

    fn optional<T: FromStr>(&self, column: &str) -> Result<Option<T>, String> {
        let parse = |cell: &str| {
            cell.parse().map_err(|_| format!("{column} is {cell:?}, which is not a number as dumps write it"))
        };
        self.text(column).map(parse).transpose()
    }

    fn real(&self, category: Category) -> Result<Option<f64>, String> {
        match self.text(category.column()) {
            Some("True" | "true") => Ok(Some(1.0)),
            Some("False" | "false") => Ok(Some(0.0)),
            _ => self.optional(category.column()),
        }
    }

    fn launch(&self) -> Result<Launch, String> {
        Ok(Launch {
            op_type: from_cell(self.text("Op Type").unwrap_or_default()).into(),
            name: from_cell(self.text("Op Name").ok_or("Op Name is empty")?).into(),
            task: self.optional("Task ID")?,
            stream: self.optional("Stream ID")?,
            time: self.optional("Timestamp")?.unwrap_or(0),
        })
    }

    fn tensor(&self, source: &Source<'_>) -> Result<StoredTensor, String> {
        if self.cells.len() < self.header.iter().filter(|name| !name.is_empty()).count() {
            return Err("it has fewer cells than the header; the file is truncated".into());
        }
        if self.cells.iter().skip(self.header.len()).any(|cell| !cell.is_empty()) {
            return Err("it has more cells than the header; a shape may have lost its quotes".into());
        }
        let io = self.text("IO").or(self.text("Input/Output")).and_then(Io::from_name);
        let index = self.optional("Slot")?.or(self.optional("Index")?);
        let slot =
            Slot { io: io.ok_or("IO is neither input nor output")?, index: index.ok_or("Slot is empty")? };

        let dims =
            self.text("Shape").unwrap_or_default().trim_matches(['(', ')', '[', ']']).split([',', 'x']);
        let shape = dims.map(str::trim).filter(|dim| !matches!(*dim, "" | "-")).map(str::parse);
        let shape: Shape = shape.collect::<Result<_, _>>().map_err(|_| "Shape is not like \"(2,3)\"")?;
        let data_type =
            self.text("Data Type").and_then(DataType::from_name).unwrap_or(DataType::from_number(0));
        let format = self.text("Format").and_then(Format::from_name).unwrap_or(Format::ND);

        let figures = Figures {
            max: self.real(Category::Max)?,
            min: self.real(Category::Min)?,
            mean: self.real(Category::Mean)?,
            l2_norm: self.real(Category::L2Norm)?,
            nan: self.optional(Category::Nan.column())?,
            negative_infinity: self.optional(Category::NegativeInfinity.column())?,
            positive_infinity: self.optional(Category::PositiveInfinity.column())?,
            hash: self.text(Category::Md5.column()).or(self.text(Category::Sha1.column())).map(str::to_owned),
        };
        let (desc, bytes) =
            (TensorDesc::new(data_type, &shape).on_device(format, &shape), self.optional("Data Size")?);
        Ok(StoredTensor::new(
            source.path.clone(),
            slot,
            desc,
            bytes.unwrap_or(0),
            Data::Figures(figures.into()),
        ))
    }
}

/// Adjacent lines of one launch become one kernel.
pub(super) fn read(source: &Source<'_>, file: impl Read, delimiter: u8) -> Result<Vec<KernelDump>> {
    let mut reader =
        ReaderBuilder::new().delimiter(delimiter).flexible(true).trim(Trim::All).from_reader(file);
    let damaged = |error: csv::Error| source.unreadable(error.to_string());
    let header = reader.headers().map_err(damaged)?.clone();
    let whole_file = (!header.iter().any(|name| name.eq_ignore_ascii_case("Op Name"))).then(|| {
        let stem = source.name.strip_suffix(".csv").unwrap_or(source.name);
        Launch::parse(stem).unwrap_or_else(|| Launch { name: stem.into(), ..Launch::default() })
    });

    let (mut kernels, mut cells) = (Vec::<KernelDump>::new(), StringRecord::new());
    while reader.read_record(&mut cells).map_err(damaged)? {
        // A run that appends to an older table repeats the header.
        if cells.iter().all(str::is_empty) || cells == header {
            continue;
        }
        let line = Line { header: &header, cells: &cells };
        let number = cells.position().map_or(0, csv::Position::line);
        let at_line = |problem: String| source.unreadable(format!("line {number}: {problem}"));
        let tensor = line.tensor(source).map_err(at_line)?;
        let launch = whole_file.clone().map_or_else(|| line.launch(), Ok).map_err(at_line)?;
        match kernels.last_mut() {
            Some(last)
                if last.launch.is_same_task(&launch)
                    && last.tensors.iter().all(|other| other.slot() != tensor.slot()) =>
            {
                last.tensors.push(tensor);
            }
            _ => kernels.push(KernelDump { launch, tensors: vec![tensor], ..KernelDump::default() }),
        }
    }
    Ok(kernels)
}
