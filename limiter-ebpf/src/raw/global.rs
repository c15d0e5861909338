//! Global functions, which the verifier checks once and not at every call.
//!
//! One takes at most five arguments, each an [`Argument`], and returns at most eight bytes.

use aya_ebpf::bindings::{__sk_buff, xdp_md};
use bytemuck::{NoUninit, Zeroable};
use limiter_common::{
    heavy::Spot,
    queue::Ticket,
    rule::RuleSet,
    tcp::cookie::{Epoch, Handshake},
    time::{Moment, Span},
};

use super::{frame::Frame, tc::TcFrame, xdp::XdpFrame};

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
    [] bool as u32: |truth| truth.into(), Some(truth != 0);
    [] u32 as u32: |number| number, Some(number);
    [] u64 as u64: |number| number, Some(number);
    [] XdpFrame as *mut xdp_md: |frame| frame.0, Some(XdpFrame(frame));
    [] TcFrame as *mut __sk_buff: |frame| frame.0, Some(TcFrame(frame));
    // SAFETY: the caller's reference outlives the call.
    [T] &T as *const T: |value| value, unsafe { value.as_ref() };
    // SAFETY: the caller's reference outlives the call.
    [T] &mut T as *mut T: |value| value, unsafe { value.as_mut() };
}

/// Lets a global function take these types. Each must be `Pod`, and have eight bytes.
macro_rules! number_argument {
    ($($type:ty),+) => {$(
        impl $crate::raw::global::Argument for $type {
            type Raw = u64;

            #[inline(always)]
            fn into_raw(self) -> u64 {
                bytemuck::cast(self)
            }

            #[inline(always)]
            #[allow(unsafe_code, reason = "the trait's signature; the body is safe")]
            unsafe fn from_raw(raw: u64) -> Option<Self> {
                Some(bytemuck::cast(raw))
            }
        }
    )+};
}
pub(crate) use number_argument;

number_argument!(Epoch, Handshake, Moment, RuleSet, Span, Spot, Ticket);

/// A global function's result as the number that it must be.
#[inline(always)]
pub fn pack<T: NoUninit>(result: T) -> u64 {
    const { assert!(size_of::<T>() <= size_of::<u64>()) };
    let mut number = 0u64;
    // SAFETY: it fits, and all its bytes are initialised.
    unsafe { (&raw mut number).cast::<T>().write(result) };
    number
}

/// # Safety
///
/// `number` must be zero, or what [`pack`] made of a `T`.
#[inline(always)]
pub unsafe fn unpack<T: Zeroable>(number: u64) -> T {
    // SAFETY: the caller vouches for it.
    unsafe { core::mem::transmute_copy(&number) }
}

/// A frame of either kind. The choice is always made at compile time.
pub enum AnyFrame {
    Xdp(XdpFrame),
    Tc(TcFrame),
}

impl AnyFrame {
    #[inline(always)]
    pub fn of<F: Frame>(frame: F) -> Self {
        let context = frame.context();
        if F::IS_XDP {
            Self::Xdp(XdpFrame(context.cast()))
        } else {
            Self::Tc(TcFrame(context.cast()))
        }
    }
}

/// Defines a global function. One that takes `impl Frame` is compiled for each kind of frame.
macro_rules! global_fn {
    ($(#[$doc:meta])* $vis:vis fn $name:ident($frame:ident: impl Frame, $($arg:ident: $type:ty),* $(,)?)
        -> $result:ty $body:block) => {
        $(#[$doc])*
        #[inline(always)]
        $vis fn $name(frame: impl Frame, $($arg: $type),*) -> $result {
            use $crate::raw::{global::AnyFrame, tc::TcFrame, xdp::XdpFrame};

            #[inline(always)]
            fn body($frame: impl Frame, $($arg: $type),*) -> $result $body

            match AnyFrame::of(frame) {
                AnyFrame::Xdp(frame) => global_fn!(
                    @call $name "_xdp" (frame: XdpFrame, $($arg: $type),*) { body(frame, $($arg),*) }
                ),
                AnyFrame::Tc(frame) => global_fn!(
                    @call $name "_tc" (frame: TcFrame, $($arg: $type),*) { body(frame, $($arg),*) }
                ),
            }
        }
    };
    ($(#[$doc:meta])* $vis:vis fn $name:ident($($arg:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block) => {
        $(#[$doc])*
        #[inline(always)]
        $vis fn $name($($arg: $type),*) $(-> $result)? {
            #[inline(always)]
            fn body($($arg: $type),*) $(-> $result)? $body

            global_fn!(@call $name "" ($($arg: $type),*) { body($($arg),*) })
        }
    };
    (@call $name:ident $suffix:literal ($($arg:ident: $type:ty),*) $body:block) => {{
        #![expect(unsafe_code, reason = "only an exported symbol is global")]
        use $crate::raw::global::{Argument, pack, unpack};

        #[unsafe(export_name = concat!(stringify!($name), $suffix))]
        #[inline(never)]
        extern "C" fn $name($($arg: <$type as Argument>::Raw),*) -> u64 {
            $($crate::raw::bounds::keep($arg as u64);)*
            // SAFETY: the only caller is below.
            $(let Some($arg) = (unsafe { <$type>::from_raw($arg) }) else { return 0 };)*
            pack($body)
        }
        // SAFETY: the body has the type that this function returns.
        unsafe { unpack($name($($arg.into_raw()),*)) }
    }};
}
pub(crate) use global_fn;
