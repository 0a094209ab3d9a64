//! Reading `statistic.csv` of any MindSpore release and of msprobe, and the device's table for one task.

use csv::StringRecord;
use user_files::{from_cell, table};

use super::{Cut, Data, DumpFile, DumpedLaunch, FileKind, KernelDump, Source, StoredTensor};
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
    /// Whether the device flagged NaN or an overflow while the kernel ran. msprobe's `nan_check` records only this.
    pub flagged: Option<bool>,
    /// The figures were not rounded to six digits.
    pub(crate) has_all_digits: bool,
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
            flagged: None,
            has_all_digits: true,
        }
    }
}

/// A table is held in memory whole.
const MOST_LINES: u64 = 10_000_000;
/// A line with two of these is a header.
const TELLTALE_COLUMNS: [&str; 6] = [
    "Op Name",
    "IO",
    "Slot",
    "Input/Output",
    "Data Size",
    "Shape",
];

/// Spreadsheets and data frames change the case and the spacing of headings.
fn is_column(heading: &str, column: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = u8> {
        text.bytes()
            .filter(u8::is_ascii_alphanumeric)
            .map(|byte| byte.to_ascii_lowercase())
    }
    letters(heading).eq(letters(column))
}

fn is_header<'a>(cells: impl IntoIterator<Item = &'a str>) -> bool {
    let is_telltale = |cell: &&str| {
        TELLTALE_COLUMNS
            .iter()
            .any(|column| is_column(cell, column))
    };
    cells.into_iter().filter(is_telltale).count() >= 2
}

/// The delimiter, if a file that starts with this text is a table. A spreadsheet may have changed it, and
/// put lines above the header.
pub(super) fn delimiter(start: &str) -> Option<u8> {
    let text = start.split('\0').next()?;
    let header = table::header_candidates(text, usize::MAX).find(|line| is_header(&line.cells))?;
    Some(header.delimiter)
}

/// One line, whose cells are found by the names of their columns.
struct Line<'a> {
    header: &'a StringRecord,
    cells: &'a StringRecord,
    /// Spreadsheets that separate cells with `;` write `0,5`.
    decimal_comma: bool,
}

impl Line<'_> {
    fn cell(&self, column: &str) -> Option<&str> {
        // The exact heading is the usual one, and far quicker to find.
        let exact = self.header.iter().position(|heading| heading == column);
        self.cells
            .get(exact.or_else(|| self.header.iter().position(|name| is_column(name, column)))?)
    }

    fn text(&self, column: &str) -> Option<&str> {
        self.cell(column)
            .filter(|cell| !matches!(*cell, "" | "-" | "null" | "None" | "NA" | "N/A" | "n/a"))
    }

    fn number<T>(
        &self,
        column: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let Some(cell) = self.text(column) else {
            return Ok(None);
        };
        let number = if self.decimal_comma {
            parse(&cell.replace(',', "."))
        } else {
            parse(cell)
        };
        number.map(Some).ok_or_else(|| {
            format!(
                "{column} is {cell:?}; write a plain number, or use the file as the dump wrote it"
            )
        })
    }

    /// Also `3.0` and `1.7E+15`. Not `24.000`, which may mean thousands.
    fn whole<T: TryFrom<u64>>(&self, column: &str) -> Result<Option<T>, String> {
        self.number(column, |cell| {
            let with_exponent = || {
                let value: f64 = cell.parse().ok().filter(|_| cell.contains(['e', 'E']))?;
                (value.fract() == 0.0 && (0.0..2f64.powi(53)).contains(&value))
                    .then_some(value as u64)
            };
            cell.strip_suffix(".0")
                .unwrap_or(cell)
                .parse()
                .ok()
                .or_else(with_exponent)?
                .try_into()
                .ok()
        })
    }

    fn real(&self, category: Category) -> Result<Option<f64>, String> {
        self.number(category.column(), |cell| match cell {
            "True" | "true" | "TRUE" => Some(1.0),
            "False" | "false" | "FALSE" => Some(0.0),
            _ => cell.parse().ok(),
        })
    }

    /// The device leaves every figure empty for a null address or a type that it cannot count.
    fn is_from_device(&self) -> bool {
        self.cell("Input/Output").is_some()
    }

    /// Whether its empty figures could also be NaNs that a data frame has saved. A count would have survived.
    fn may_have_lost_nan(&self) -> bool {
        self.cell(Category::Max.column()) == Some("") && self.cell(Category::Nan.column()).is_none()
    }

    /// A line without a time keeps its place, at that of the line before.
    fn launch(&self, previous_time: u64) -> Result<DumpedLaunch, String> {
        Ok(DumpedLaunch {
            op_type: from_cell(self.text("Op Type").unwrap_or_default()).into(),
            name: from_cell(
                self.text("Op Name")
                    .ok_or("it has no Op Name; restore that column")?,
            )
            .into(),
            task: self.whole("Task ID")?,
            stream: self.whole("Stream ID")?,
            time: self.whole("Timestamp")?.unwrap_or(previous_time),
            sequence: None,
        })
    }

    fn columns(&self) -> usize {
        self.header.iter().filter(|name| !name.is_empty()).count()
    }

    /// Whether it may end before its last cell does.
    fn is_short(&self) -> bool {
        self.cells.len() <= self.columns()
    }

    fn tensor(&self, source: &Source<'_>) -> Result<StoredTensor, String> {
        if self.cells.len() < self.columns() {
            return Err("it has fewer cells than the header; the file is truncated".into());
        }
        if self
            .cells
            .iter()
            .skip(self.header.len())
            .any(|cell| !cell.is_empty())
        {
            return Err(
                "it has more cells than the header; a shape may have lost its quotes".into(),
            );
        }
        let io = self
            .text("IO")
            .or(self.text("Input/Output"))
            .and_then(Io::from_name);
        let index = self.whole("Slot")?.or(self.whole("Index")?);
        let slot = Slot {
            io: io.ok_or("IO must be input or output; remove lines that are not tensors")?,
            index: index.ok_or("it has no Slot; restore that column")?,
        };

        // A spreadsheet takes `(4)` for −4.
        let dims = self
            .text("Shape")
            .unwrap_or_default()
            .trim_matches(['(', ')', '[', ']', '-'])
            .split([',', 'x']);
        let shape = dims
            .map(str::trim)
            .filter(|dim| !dim.is_empty())
            .map(str::parse);
        let shape: Shape = shape
            .collect::<Result<_, _>>()
            .map_err(|_| "Shape is not like \"(2,3)\"")?;
        let data_type = self
            .text("Data Type")
            .and_then(DataType::from_name)
            .unwrap_or(DataType::from_number(0));
        let format = self
            .text("Format")
            .and_then(Format::from_name)
            .unwrap_or(Format::ND);

        let figures = Figures {
            max: self.real(Category::Max)?,
            min: self.real(Category::Min)?,
            mean: self.real(Category::Mean)?,
            l2_norm: self.real(Category::L2Norm)?,
            nan: self.whole(Category::Nan.column())?,
            negative_infinity: self.whole(Category::NegativeInfinity.column())?,
            positive_infinity: self.whole(Category::PositiveInfinity.column())?,
            hash: self
                .text(Category::Md5.column())
                .or(self.text(Category::Sha1.column()))
                .map(str::to_owned),
            flagged: None,
            has_all_digits: false,
        };
        // A data frame saves NaN as an empty cell, and a scan would then miss what it is looking for.
        let may_hold_nan = data_type
            .scalar()
            .is_some_and(|scalar| !scalar.is_integer())
            && !shape.contains(&0);
        let mut reals = [
            Category::Max,
            Category::Min,
            Category::Mean,
            Category::L2Norm,
        ]
        .into_iter();
        let empty = reals.find(|category| self.cell(category.column()) == Some(""));
        if let Some(category) = empty
            && may_hold_nan
            && figures.nan.is_none()
            && !(self.is_from_device() && figures == Figures::default())
        {
            let column = category.column();
            return Err(format!(
                "{column} is empty, which may mean NaN; write nan, or null if it is not known"
            ));
        }
        let desc = TensorDesc::new(data_type, &shape).on_device(format, &shape);
        let bytes = self.whole("Data Size")?;
        Ok(StoredTensor::new(
            source,
            slot,
            desc,
            bytes.unwrap_or(0),
            Data::Figures(figures.into()),
        ))
    }
}

/// Adjacent lines of one launch become one kernel.
pub(super) fn read(source: &Source<'_>, text: &str, delimiter: u8) -> Result<DumpFile> {
    let mut reader = table::reader(text, delimiter);
    let damaged = |error: csv::Error| source.unreadable(error.to_string());
    let mut header = StringRecord::new();
    while !is_header(&header) {
        if !reader.read_record(&mut header).map_err(damaged)? {
            return Err(
                source.unreadable("a quote above its header is never closed; remove that line")
            );
        }
    }
    header.trim();
    let has_column = |column| header.iter().any(|name| is_column(name, column));
    let whole_file = (has_column("Input/Output") && !has_column("Op Name")).then(|| {
        let stem = source.name.strip_suffix(".csv").unwrap_or(source.name);
        DumpedLaunch::parse(stem).unwrap_or_else(|| DumpedLaunch {
            name: stem.into(),
            ..DumpedLaunch::default()
        })
    });

    let mut kernels = Vec::<KernelDump>::new();
    let mut cells = StringRecord::new();
    let mut doubtful_line = None;
    let mut cut = None;
    while reader.read_record(&mut cells).map_err(damaged)? {
        let number = cells.position().map_or(0, csv::Position::line);
        cells.trim();
        // A run that appends to an older table repeats the header.
        if cells.iter().all(str::is_empty) || cells == header {
            continue;
        }
        let line = Line {
            header: &header,
            cells: &cells,
            decimal_comma: delimiter == b';',
        };
        let previous_time = kernels.last().map_or(0, |last| last.launch.time);
        let at_line = |problem: String| source.unreadable(format!("line {number}: {problem}"));
        if number > MOST_LINES {
            return Err(at_line(
                "the table is longer than the limit of 10 million lines; split it".into(),
            ));
        }
        let is_row = |line: &StringRecord| {
            let has_io = line.iter().any(|cell| Io::from_name(cell.trim()).is_some());
            has_io && line.len() >= header.iter().filter(|name| !name.is_empty()).count()
        };
        if table::runaway_quote(&cells, delimiter, is_row).is_some() {
            return Err(at_line(
                "a quote runs on over the lines below; close or remove it".into(),
            ));
        }
        let is_unfinished =
            reader.position().byte() == text.len() as u64 && !text.ends_with(['\n', '\r']);
        let tensor = match line.tensor(source) {
            Err(_) if is_unfinished && !kernels.is_empty() && line.is_short() => {
                cut = Some(Cut::Entries);
                break;
            }
            tensor => tensor.map_err(at_line)?,
        };
        if line.may_have_lost_nan() && !tensor.is_always_finite() {
            doubtful_line.get_or_insert(number);
        }
        let launch = whole_file
            .clone()
            .map_or_else(|| line.launch(previous_time), Ok)
            .map_err(at_line)?;
        match kernels.last_mut() {
            Some(last)
                if last.launch.is_same_task(&launch)
                    && last
                        .tensors
                        .iter()
                        .all(|other| other.slot() != tensor.slot()) =>
            {
                last.tensors.push(tensor);
            }
            _ => kernels.push(KernelDump {
                launch,
                tensors: vec![tensor],
                ..KernelDump::default()
            }),
        }
    }
    let mut file = DumpFile::new(FileKind::Statistics, kernels);
    file.cut = cut;
    file.warnings.extend(doubtful_line.map(|number| {
        format!(
            "line {number} has empty figures; if a data frame saved this table, they may have been NaN, \
             so use the file as the dump wrote it"
        )
    }));
    Ok(file)
}
