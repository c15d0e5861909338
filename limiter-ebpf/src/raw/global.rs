//! Global functions, which the verifier checks once and not at every call.

use super::frame::{TcFrame, XdpFrame};

/// What such a function can take. The verifier knows only numbers, the context, and pointers to
/// memory that may be null.
pub trait Argument: Sized {
    type Raw;

    fn into_raw(self) -> Self::Raw;

    /// # Safety
    ///
    /// `raw` must come from [`Argument::into_raw`] in the calling function.
    unsafe fn from_raw(raw: Self::Raw) -> Option<Self>;
}

macro_rules! argument {
    ($([$($generic:tt)*] $type:ty as $raw:ty: |$value:ident| $into:expr, $from:expr;)+) => {$(
        impl<$($generic)*> Argument for $type {
            type Raw = $raw;

            #[inline(always)]
            fn into_raw(self) -> $raw {
                let $value = self;
                $into
            }

            #[inline(always)]
            unsafe fn from_raw($value: $raw) -> Option<Self> {
                $from
            }
        }
    )+};
}

argument! {
    [] u32 as u32: |number| number, Some(number);
    [] u64 as u64: |number| number, Some(number);
    [] XdpFrame as *mut aya_ebpf::bindings::xdp_md: |frame| frame.0, Some(XdpFrame(frame));
    [] TcFrame as *mut aya_ebpf::bindings::__sk_buff: |frame| frame.0, Some(TcFrame(frame));
    // SAFETY: the caller's reference outlives the call.
    [T] &T as *const T: |value| value, unsafe { value.as_ref() };
    // SAFETY: the caller's reference outlives the call.
    [T] &mut T as *mut T: |value| value, unsafe { value.as_mut() };
}

/// Defines a global function. Its result must be a number.
macro_rules! verified_once {
    ($(#[$doc:meta])* $vis:vis fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty $body:block) => {
        $(#[$doc])*
        #[inline(always)]
        $vis fn $name($($arg: $type),*) -> $result {
            use $crate::raw::global::Argument;

            #[expect(unsafe_code, reason = "only an exported symbol is global")]
            #[unsafe(no_mangle)]
            #[inline(never)]
            extern "C" fn $name($($arg: <$type as Argument>::Raw),*) -> $result {
                // SAFETY: the only caller is below.
                $(let Some($arg) = (unsafe { <$type>::from_raw($arg) }) else { return 0 };)*
                $body
            }
            $name($($arg.into_raw()),*)
        }
    };
}
pub(crate) use verified_once;
