//! The description that both parties compare before they set up an array. The text is frozen,
//! since its hash is sent.

use super::plan::SqrtPlan;
use crate::Shape;

pub(super) fn job(Shape { entries, width }: Shape, plan: SqrtPlan) -> String {
    let SqrtPlan { period, digit_bits } = plan;
    let digit_bits = digit_bits.map_or("None".into(), |bits| format!("Some({bits})"));
    format!(
        "sqrt 2: {entries} entries of {width} bits, \
         SqrtPlan {{ period: {period}, digit_bits: {digit_bits} }}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_is_described_as_in_the_first_release() {
        assert_eq!(
            job(Shape { entries: 5, width: 7 }, SqrtPlan { period: 2, digit_bits: Some(3) }),
            "sqrt 2: 5 entries of 7 bits, SqrtPlan { period: 2, digit_bits: Some(3) }"
        );
    }
}
