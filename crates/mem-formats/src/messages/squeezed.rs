//! A log without what launchers, terminals and editors add to a message.

/// Kept between two digits, since it may part two numbers or wrap one.
pub(super) const BREAK: char = '\n';
/// No prefix has a longer part.
const MAX_PART_BYTES: usize = 96;
const LEVELS: [&str; 6] = ["ERROR", "WARNING", "INFO", "CRITICAL", "stderr", "stdout"];
/// The start of a colour, as it is and as JSON and Python write it.
const ESCAPES: [&str; 3] = ["\u{1b}[", "\\u001b[", "\\x1b["];

/// The log in lower case, without white space, colours, frames and the prefixes of its lines.
pub(super) struct Squeezed<'a> {
    pub(super) text: String,
    /// Those that add to the text.
    pub(super) lines: Vec<Line<'a>>,
}

pub(super) struct Line<'a> {
    /// Where it starts in the squeezed text.
    start: usize,
    /// From 1.
    pub(super) number: usize,
    pub(super) whole: &'a str,
}

impl<'a> Squeezed<'a> {
    pub(super) fn new(log: &'a str) -> Self {
        let mut text = String::with_capacity(log.len());
        let mut lines = Vec::new();
        for (number, line) in (1..).zip(log.split('\n')) {
            // A log inside JSON has its line ends written out.
            for whole in line.split('\r').flat_map(|part| part.split("\\n")) {
                let start = text.len();
                let content = without_prefix(whole);
                let is_digit = |c: char| c.is_ascii_digit();
                let before = text.strip_suffix('.').unwrap_or(&text);
                if before.ends_with(is_digit) && content.starts_with(is_digit) {
                    text.push(BREAK);
                }
                squeeze_into(&mut text, content);
                if text.len() > start {
                    lines.push(Line {
                        start,
                        number,
                        whole,
                    });
                }
            }
        }
        Self { text, lines }
    }

    /// The index of the line that holds this place of the text.
    pub(super) fn line_index(&self, place: usize) -> usize {
        self.lines.partition_point(|line| line.start <= place) - 1
    }

    pub(super) fn line_at(&self, place: usize) -> &Line<'a> {
        &self.lines[self.line_index(place)]
    }
}

impl Line<'_> {
    /// From a prefix such as `[rank5]:`.
    pub(super) fn rank(&self) -> Option<u32> {
        let start = &self.whole[..self.whole.floor_char_boundary(2 * MAX_PART_BYTES)];
        let (_, rest) = start.split_once("[rank")?;
        rest.split_once(']')?.0.trim().parse().ok()
    }
}

/// The result is ASCII, so it can be cut anywhere.
pub(super) fn squeeze_into(text: &mut String, mut rest: &str) {
    while let Some(c) = rest.chars().next() {
        if matches!(c, '\u{1b}' | '\\')
            && let Some(after) = after_colour(rest)
        {
            rest = after;
            continue;
        }
        if c.is_ascii_graphic() && !matches!(c, '`' | '*' | '|' | '\\' | '\'' | '"') {
            text.push(c.to_ascii_lowercase());
        }
        rest = &rest[c.len_utf8()..];
    }
}

fn after_colour(text: &str) -> Option<&str> {
    let code = ESCAPES.iter().find_map(|it| text.strip_prefix(it))?;
    code.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';')
        .strip_prefix(|c: char| c.is_ascii_alphabetic())
}

fn without_prefix(mut line: &str) -> &str {
    loop {
        line = line.trim_start_matches(|c: char| !c.is_ascii_graphic() && c != '\u{1b}');
        match after_colour(line).or_else(|| after_prefix_part(line)) {
            Some(rest) => line = rest,
            None => return line,
        }
    }
}

/// A wrapped message can start a line with anything, so only what no message holds is taken for a prefix.
fn after_prefix_part(line: &str) -> Option<&str> {
    let start = &line[..line.floor_char_boundary(MAX_PART_BYTES)];
    let after_group = |close: char, is_prefix: fn(&str) -> bool| {
        let (inside, _) = start[1..].split_once(close)?;
        let rest = &line[inside.len() + 2..];
        is_prefix(inside).then(|| rest.strip_prefix(':').unwrap_or(rest))
    };
    match start.bytes().next()? {
        b'>' | b'|' | b'#' => Some(&line[1..]),
        b'(' => after_group(')', |inside| inside.contains("pid=")),
        b'[' => after_group(']', |inside| {
            let is_size = inside.bytes().all(|it| it.is_ascii_digit());
            !is_size && !["emory", "size", "iB"].iter().any(|it| inside.contains(it))
        }),
        _ => {
            let (word, rest) = start.split_once([' ', '\t'])?;
            let has_digit = word.contains(|c: char| c.is_ascii_digit());
            let is_time = word.contains([':', '-'])
                && !word.starts_with(':')
                && word
                    .chars()
                    .all(|c| c.is_ascii_digit() || "-:./,+TZ".contains(c));
            let is_of_name =
                |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_.".contains(c);
            let is_host = word
                .strip_suffix(':')
                .is_some_and(|name| name.chars().all(is_of_name));
            let is_place = word.ends_with(']') && word.contains(".py:");
            let is_service = rest.trim_start().starts_with("| ") && word.contains(['-', '_']);
            let is_pytest = word == "E" && rest.starts_with("  ");
            let is_prefix = LEVELS.contains(&word) || is_service || is_pytest;
            (is_prefix || (has_digit && (is_time || is_host || is_place)))
                .then(|| &line[word.len()..])
        }
    }
}
