//! Decodes the same bytes with the wrong encoding and with the right one.

use user_files::{Encoding, Text, UnknownEncoding};

fn main() -> Result<(), UnknownEncoding> {
    let bytes = b"\xc8\xa8\xd6\xd8,4096";
    if let Some(undecodable) = Text::decode(bytes, Encoding::default()).undecodable() {
        println!("As UTF-8: {undecodable}");
    }
    println!("As GBK: {}", Text::decode(bytes, "gbk".parse()?).as_str());
    Ok(())
}
