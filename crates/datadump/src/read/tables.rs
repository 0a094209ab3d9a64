//! Reading `statistic.csv` of any MindSpore release and of msprobe, and the device's table for one task.

use user_files::from_cell;
use user_files::table::{Row, RowError, Table};

use super::file::Cut;
use super::source::Source;
use super::{Data, DumpFile, DumpedLaunch, Figures, FileKind, KernelDump, StoredTensor};
use crate::table::Category;
use crate::tensor::Shape;
use crate::{DataType, Format, Io, Result, Slot, TensorDesc};

/// A table is held in memory whole.
const MOST_LINES: usize = 10_000_000;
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

/// The first header. A spreadsheet may have changed the delimiter, and put lines above it.
fn find_table(text: &str) -> Option<Table<'_>> {
    let is_telltale = |title: &&str| {
        TELLTALE_COLUMNS
            .iter()
            .any(|column| is_column(title, column))
    };
    Table::candidates(text, usize::MAX)
        .find(|table| table.titles().filter(is_telltale).count() >= 2)
}

/// Whether a file that starts with this text is a table.
pub(super) fn is_table(start: &str) -> bool {
    start.split('\0').next().and_then(find_table).is_some()
}

/// What is wrong with a row.
struct Problem(String);

impl From<RowError> for Problem {
    fn from(error: RowError) -> Self {
        Self(error.to_string())
    }
}

/// One line, whose cells are found by the names of their columns.
struct Line<'a> {
    titles: &'a [&'a str],
    row: Row<'a>,
}

impl Line<'_> {
    fn cell(&self, column: &str) -> Option<&str> {
        // The exact heading is the usual one, and far quicker to find.
        let exact = self.titles.iter().position(|title| *title == column);
        self.row.cell(exact.or_else(|| {
            self.titles
                .iter()
                .position(|title| is_column(title, column))
        })?)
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
        let number = parse(&self.row.with_point(cell));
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

    fn tensor(&self, source: &Source<'_>) -> Result<StoredTensor, String> {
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
pub(super) fn read(source: &Source<'_>, text: &str) -> Result<DumpFile> {
    let table = find_table(text).ok_or_else(|| source.unreadable("it has no header"))?;
    let titles = &Vec::from_iter(table.titles());
    let has_column = |column| titles.iter().any(|title| is_column(title, column));
    let whole_file = (has_column("Input/Output") && !has_column("Op Name")).then(|| {
        let stem = source.name.strip_suffix(".csv").unwrap_or(source.name);
        DumpedLaunch::parse(stem).unwrap_or_else(|| DumpedLaunch {
            name: stem.into(),
            ..DumpedLaunch::default()
        })
    });

    let mut kernels = Vec::<KernelDump>::new();
    let mut doubtful_line = None;
    let mut cut = None;
    let is_row = |row: Row<'_>| row.is_full(0) && row.cells().any(|it| Io::from_name(it).is_some());
    let read = table.for_each_row(is_row, |row| {
        let number = row.number();
        let line = Line { titles, row };
        let previous_time = kernels.last().map_or(0, |last| last.launch.time);
        let at_line = |problem: String| Problem(format!("row {number}: {problem}"));
        if number > MOST_LINES {
            return Err(at_line(
                "the table is longer than the limit of 10 million lines; split it".into(),
            ));
        }
        let whole = row.require_all_cells().map_err(Problem::from);
        let tensor = match whole.and_then(|()| line.tensor(source).map_err(at_line)) {
            Err(_) if row.may_be_cut() && !kernels.is_empty() => {
                cut = Some(Cut::Entries);
                return Ok(());
            }
            tensor => tensor?,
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
        Ok(())
    });
    read.map_err(|Problem(problem)| source.unreadable(problem))?;
    let mut file = DumpFile::new(FileKind::Statistics, kernels);
    file.cut = cut;
    file.warnings.extend(doubtful_line.map(|number| {
        format!(
            "row {number} has empty figures; if a data frame saved this table, they may have been NaN, \
             so use the file as the dump wrote it"
        )
    }));
    Ok(file)
}
