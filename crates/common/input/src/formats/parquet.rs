//! The rows of a Parquet file as CSV.

use std::io::Write;

use jiff::Timestamp;
use parquet::basic::{ConvertedType, LogicalType, Repetition, TimeUnit};
use parquet::file::reader::{ChunkReader, FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;
use veilram_system::machine::check_memory;

use super::Failure;
use super::number::{INEXACT, clock, moment};
use crate::shown;

/// Writes a moment. One that is tied to UTC says so.
fn timestamp(nanoseconds: i128, column: &Type) -> Result<String, Failure> {
    let iso = Timestamp::from_nanosecond(nanoseconds)?.to_string();
    Ok(match column.get_basic_info().logical_type_ref() {
        Some(LogicalType::Timestamp(kind)) if kind.is_adjusted_to_u_t_c => iso,
        _ => moment(iso.trim_end_matches('Z')),
    })
}

fn text(field: Field, column: &Type) -> Result<String, Failure> {
    let rounded = || {
        let why = "has a long number whose last digits floating point has not kept; store it as integers, decimals or text";
        format!("the column {} {why}", shown(column.name())).into()
    };
    Ok(match (field, column.get_basic_info().logical_type_ref()) {
        (Field::Null, _) => String::new(),
        (Field::Str(text), _) => text,
        // pandas writes a missing number as NaN, and a column of whole numbers that has one as floating point.
        (Field::Double(number), _) if number.is_finite() && number.abs() >= INEXACT => {
            return Err(rounded());
        }
        (Field::Float(number), _) if number.is_finite() && number.abs() >= 16_777_216.0 => {
            return Err(rounded());
        }
        (Field::Double(number), _) => {
            if number.is_nan() {
                String::new()
            } else {
                number.to_string()
            }
        }
        (Field::Float(number), _) => {
            if number.is_nan() {
                String::new()
            } else {
                number.to_string()
            }
        }
        (Field::Bytes(bytes), Some(LogicalType::Uuid)) => {
            let digit = |(at, byte)| {
                format!("{}{byte:02x}", if [4, 6, 8, 10].contains(&at) { "-" } else { "" })
            };
            bytes.data().iter().enumerate().map(digit).collect()
        }
        (Field::Bytes(bytes), _) => bytes
            .as_utf8()
            .map_err(|_| {
                format!("the column {} holds bytes that are not text", shown(column.name()))
            })?
            .into(),
        (Field::Date(days), _) => timestamp(i128::from(days) * 86_400_000_000_000, column)?,
        (Field::TimestampMillis(count), _) => timestamp(i128::from(count) * 1_000_000, column)?,
        (Field::TimestampMicros(count), _) => timestamp(i128::from(count) * 1000, column)?,
        (Field::Long(count), Some(LogicalType::Timestamp(kind))) => {
            timestamp(i128::from(count) * nanoseconds(&kind.unit), column)?
        }
        (Field::Long(count), Some(LogicalType::Time(kind))) => {
            clock((i128::from(count) * nanoseconds(&kind.unit)) as f64 / 1e9)
        }
        (Field::TimeMillis(count), _) => clock(f64::from(count) / 1e3),
        (Field::TimeMicros(count), _) => clock(count as f64 / 1e6),
        (number, _) => number.to_string().trim_end_matches('.').into(),
    })
}

fn nanoseconds(unit: &TimeUnit) -> i128 {
    match unit {
        TimeUnit::MILLIS => 1_000_000,
        TimeUnit::MICROS => 1000,
        TimeUnit::NANOS => 1,
    }
}

pub(super) fn write(
    file: impl ChunkReader + 'static,
    has_header: bool,
    to: impl Write,
) -> Result<(), Failure> {
    let reader = SerializedFileReader::new(file)?;
    let metadata = reader.metadata();
    let columns = metadata.file_metadata().schema().get_fields();
    for column in columns {
        let kind = column.get_basic_info();
        if column.is_group()
            || kind.repetition() == Repetition::REPEATED
            || kind.converted_type() == ConvertedType::INTERVAL
        {
            return Err(format!(
                "the column {} holds lists, records or intervals; leave it out",
                shown(column.name())
            )
            .into());
        }
    }
    check_memory(
        metadata
            .row_groups()
            .iter()
            .map(|group| group.total_byte_size() as f64)
            .fold(0.0, f64::max),
    )?;
    let mut csv = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(to);
    if has_header {
        csv.write_record(columns.iter().map(|column| column.name()))?;
    }
    for row in reader.get_row_iter(None)? {
        let cells = row?
            .into_columns()
            .into_iter()
            .zip(columns)
            .map(|((_, field), column)| text(field, column));
        csv.write_record(cells.collect::<Result<Vec<_>, _>>()?)?;
    }
    Ok(csv.flush()?)
}
