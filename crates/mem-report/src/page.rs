//! Puts the markup, the style, the data and the scripts into one file.

use std::io::{self, Write};

use crate::content::Content;

const MARKUP: &str = include_str!("../assets/page.html");
const STYLE: &str = include_str!("../assets/page.css");
const SCRIPTS: [&str; 9] = [
    include_str!("../assets/data.js"),
    include_str!("../assets/chart.js"),
    include_str!("../assets/header.js"),
    include_str!("../assets/tradeoff.js"),
    include_str!("../assets/tables.js"),
    include_str!("../assets/details.js"),
    include_str!("../assets/navigation.js"),
    include_str!("../assets/search.js"),
    include_str!("../assets/main.js"),
];

pub(crate) fn write(mut out: impl Write, content: &Content) -> io::Result<()> {
    // `<` occurs only inside strings, where its escape means the same and cannot end the element.
    let data = serde_json::to_string(content)?.replace('<', "\\u003c");
    write!(
        out,
        "{MARKUP}<style>\n{STYLE}</style>\n<script id=\"data\" type=\"application/json\">{data}</script>\n"
    )?;
    write!(
        out,
        "<script>\n\"use strict\";\n{}</script>\n",
        SCRIPTS.join("\n")
    )
}
