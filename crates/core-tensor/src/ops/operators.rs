//! Rust's operators, on tensors by value or by reference and on plain numbers.

use std::ops;

use quadrel_graph::{Binary, DType, Op, Unary};

use crate::{Operand, Tensor};

macro_rules! binary {
    ($($trait:ident::$method:ident, $assign_trait:ident::$assign:ident, $op:ident $(, $number:ty)*;)*) => {$(
        impl<T: Operand> ops::$trait<T> for &Tensor {
            type Output = Tensor;

            #[track_caller]
            #[inline]
            fn $method(self, other: T) -> Tensor {
                self.binary(Binary::$op, other)
            }
        }

        impl<T: Operand> ops::$trait<T> for Tensor {
            type Output = Tensor;

            #[track_caller]
            #[inline]
            fn $method(self, other: T) -> Tensor {
                self.binary(Binary::$op, other)
            }
        }

        impl<T: Operand> ops::$assign_trait<T> for Tensor {
            #[track_caller]
            fn $assign(&mut self, other: T) {
                *self = self.binary(Binary::$op, other);
            }
        }

        $(
            impl ops::$trait<&Tensor> for $number {
                type Output = Tensor;

                #[track_caller]
                fn $method(self, other: &Tensor) -> Tensor {
                    self.beside(other).binary(Binary::$op, other)
                }
            }

            impl ops::$trait<Tensor> for $number {
                type Output = Tensor;

                #[track_caller]
                fn $method(self, other: Tensor) -> Tensor {
                    self.beside(&other).binary(Binary::$op, &other)
                }
            }
        )*
    )*};
}

binary! {
    Add::add, AddAssign::add_assign, Add, f32, i32;
    Sub::sub, SubAssign::sub_assign, Sub, f32, i32;
    Mul::mul, MulAssign::mul_assign, Mul, f32, i32;
    Div::div, DivAssign::div_assign, Div, f32, i32;
    Rem::rem, RemAssign::rem_assign, Rem, f32, i32;
    BitAnd::bitand, BitAndAssign::bitand_assign, And;
    BitOr::bitor, BitOrAssign::bitor_assign, Or;
    BitXor::bitxor, BitXorAssign::bitxor_assign, Xor;
}

macro_rules! unary {
    ($($type:ty),*) => {$(
        impl ops::Neg for $type {
            type Output = Tensor;

            #[track_caller]
            fn neg(self) -> Tensor {
                self.apply(Op::Unary(Unary::Neg))
            }
        }

        impl ops::Not for $type {
            type Output = Tensor;

            #[track_caller]
            fn not(self) -> Tensor {
                if self.dtype() == DType::Bool { self ^ true } else { self ^ -1 }
            }
        }
    )*};
}
unary!(Tensor, &Tensor);
