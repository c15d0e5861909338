//! A client's maximum segment size (MSS) in the five bits that a cookie has for it.
//!
//! It is rounded down. Any size from 218 to 11,175 keeps at least four fifths, and the usual ones from 1,200
//! to 1,460 are exact. A size under 88, which Linux lets no socket ask for, is taken as 88.

/// What every host must take (RFC 9293, section 3.7.1).
pub const DEFAULT: u16 = 536;

const SMALL: [u16; 9] = [88, 218, 273, 342, 428, DEFAULT, 614, 768, 960];
const FIRST_USUAL: u16 = 1200;
const STEP: u16 = 20;
const USUAL_SIZES: u32 = 14;
const LARGE: [u16; 9] = [1826, 2283, 2854, 3568, 4461, 5577, 6972, 8716, 8940];

const FIRST_USUAL_CODE: u32 = SMALL.len() as u32;
const FIRST_LARGE_CODE: u32 = FIRST_USUAL_CODE + USUAL_SIZES;

#[inline(always)]
pub fn encode(size: u16) -> u32 {
    let position = |sizes: [u16; 9]| sizes[1..].iter().filter(|&&it| it <= size).count() as u32;
    if size < FIRST_USUAL {
        position(SMALL)
    } else if size < LARGE[0] {
        FIRST_USUAL_CODE + u32::from((size - FIRST_USUAL) / STEP).min(USUAL_SIZES - 1)
    } else {
        FIRST_LARGE_CODE + position(LARGE)
    }
}

#[inline(always)]
pub fn decode(code: u32) -> u16 {
    if code < FIRST_USUAL_CODE {
        pick(SMALL, code)
    } else if code < FIRST_LARGE_CODE {
        FIRST_USUAL + STEP * (code - FIRST_USUAL_CODE) as u16
    } else {
        pick(LARGE, code - FIRST_LARGE_CODE)
    }
}

/// `sizes[index]`. In the kernel, a table that is indexed would be a map of its own.
#[inline(always)]
fn pick([first @ .., last]: [u16; 9], index: u32) -> u16 {
    let [low, high]: [u64; 2] = bytemuck::cast(first);
    let word = match index {
        ..4 => low,
        4..8 => high,
        _ => return last,
    };
    (word >> (16 * (index % 4))) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_never_grows_and_keeps_four_fifths() {
        for size in 88..=u16::MAX {
            let kept = decode(encode(size));
            assert!(encode(size) < 32 && kept <= size, "{size}");
            assert!(
                !(218..=11_175).contains(&size) || 5 * u32::from(kept) >= 4 * u32::from(size),
                "{size}"
            );
        }
        for usual in [536, 1220, 1360, 1380, 1400, 1440, 1460, 8940] {
            assert_eq!(decode(encode(usual)), usual);
        }
    }
}
