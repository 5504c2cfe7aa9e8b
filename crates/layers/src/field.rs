use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;

use quadrel_core_tensor::{DType, Shape, Tensor};

use crate::{Cloner, Init, Layer, Module, Part, Randomness, State, Visitor, Weight};

/// A type that `#[derive(Module)]` can search for weights and clone.
#[diagnostic::on_unimplemented(
    message = "`#[derive(Module)]` cannot tell whether `{Self}` holds weights",
    label = "not a weight, a layer, a module or a collection of them",
    note = "if it holds none, mark the field `#[module(plain)]`, or `#[module(clone_with = path)]` if it is not `Clone`",
    note = "to share a module, hold a `Layer` instead of an `Arc`; for a variable, hold a `Weight`"
)]
pub trait Field: Sized {
    /// Shows `visitor` the parts inside, under names that start with `name`.
    fn visit_as(&self, name: &str, visitor: &mut Visitor<'_>);

    /// A copy whose weights and sublayers come from `cloner`.
    fn clone_field(&self, cloner: &mut Cloner) -> Self;
}

macro_rules! parts {
    ($($type:ident: $clone:ident),*) => {$(
        impl Field for $type {
            fn visit_as(&self, name: &str, visitor: &mut Visitor<'_>) {
                visitor(name, Part::$type(self));
            }

            fn clone_field(&self, cloner: &mut Cloner) -> Self {
                cloner.$clone(self)
            }
        }
    )*};
}
parts!(Randomness: randomness, State: state, Layer: layer);

impl Field for Weight {
    fn visit_as(&self, name: &str, visitor: &mut Visitor<'_>) {
        visitor(name, Part::Weight(self));
        self.scales().inspect(|scales| visitor(&format!("{name}_scale"), Part::Weight(scales)));
    }

    fn clone_field(&self, cloner: &mut Cloner) -> Self {
        cloner.weight(self)
    }
}

/// Lets the derive copy these types, which hold no weights.
macro_rules! plain {
    ($($type:ty $(where const $n:ident)?),*) => {$(
        impl$(<const $n: usize>)? $crate::Field for $type {
            fn visit_as(&self, _: &str, _: &mut $crate::Visitor<'_>) {}

            fn clone_field(&self, _: &mut $crate::Cloner) -> Self {
                self.clone()
            }
        }
    )*};
}
pub(crate) use plain;
plain!(bool, char, f32, f64, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize, String, &'static str);
plain!(DType, Init, Shape);

impl Field for Tensor {
    fn visit_as(&self, _: &str, _: &mut Visitor<'_>) {}

    fn clone_field(&self, cloner: &mut Cloner) -> Self {
        cloner.tensor(self)
    }
}

impl<T> Field for PhantomData<T> {
    fn visit_as(&self, _: &str, _: &mut Visitor<'_>) {}

    fn clone_field(&self, _: &mut Cloner) -> Self {
        Self
    }
}

/// A module held by value is part of the layer that holds it.
#[diagnostic::do_not_recommend]
impl<M: Module> Field for M {
    fn visit_as(&self, name: &str, visitor: &mut Visitor<'_>) {
        visit_inline(self, name, visitor);
    }

    fn clone_field(&self, cloner: &mut Cloner) -> Self {
        let clone: Box<dyn Any> = self.clone_with(cloner);
        *clone.downcast().expect("`clone_with` returns the module's own type")
    }
}

impl Field for Box<dyn Module> {
    fn visit_as(&self, name: &str, visitor: &mut Visitor<'_>) {
        visit_inline(&**self, name, visitor);
    }

    fn clone_field(&self, cloner: &mut Cloner) -> Self {
        self.clone_with(cloner)
    }
}

fn visit_inline(module: &dyn Module, name: &str, visitor: &mut Visitor<'_>) {
    match module.as_layer() {
        Some(layer) => visitor(name, Part::Layer(layer)),
        None => module.visit(&mut |inner, part| visitor(&format!("{name}/{inner}"), part)),
    }
}

fn visit_each<'a, T: Field + 'a>(
    items: impl Iterator<Item = (impl Display, &'a T)>,
    name: &str,
    visitor: &mut Visitor<'_>,
) {
    items.for_each(|(key, item)| item.visit_as(&format!("{name}/{key}"), visitor));
}

impl<T: Field> Field for Option<T> {
    fn visit_as(&self, name: &str, visitor: &mut Visitor<'_>) {
        self.iter().for_each(|item| item.visit_as(name, visitor));
    }

    fn clone_field(&self, cloner: &mut Cloner) -> Self {
        self.as_ref().map(|item| item.clone_field(cloner))
    }
}

impl<T: Field> Field for Vec<T> {
    fn visit_as(&self, name: &str, visitor: &mut Visitor<'_>) {
        visit_each(self.iter().enumerate(), name, visitor);
    }

    fn clone_field(&self, cloner: &mut Cloner) -> Self {
        self.iter().map(|item| item.clone_field(cloner)).collect()
    }
}

impl<T: Field, const N: usize> Field for [T; N] {
    fn visit_as(&self, name: &str, visitor: &mut Visitor<'_>) {
        visit_each(self.iter().enumerate(), name, visitor);
    }

    fn clone_field(&self, cloner: &mut Cloner) -> Self {
        self.each_ref().map(|item| item.clone_field(cloner))
    }
}

impl<A: Field, B: Field> Field for (A, B) {
    fn visit_as(&self, name: &str, visitor: &mut Visitor<'_>) {
        self.0.visit_as(&format!("{name}/0"), visitor);
        self.1.visit_as(&format!("{name}/1"), visitor);
    }

    fn clone_field(&self, cloner: &mut Cloner) -> Self {
        (self.0.clone_field(cloner), self.1.clone_field(cloner))
    }
}

impl<K: Ord + Clone + Display, T: Field> Field for BTreeMap<K, T> {
    fn visit_as(&self, name: &str, visitor: &mut Visitor<'_>) {
        visit_each(self.iter(), name, visitor);
    }

    fn clone_field(&self, cloner: &mut Cloner) -> Self {
        self.iter().map(|(key, item)| (key.clone(), item.clone_field(cloner))).collect()
    }
}

/// Visited in the order of its keys, so that the order of a model's weights is the same in every run.
impl<K: Ord + Hash + Clone + Display, T: Field, S: BuildHasher + Default> Field for HashMap<K, T, S> {
    fn visit_as(&self, name: &str, visitor: &mut Visitor<'_>) {
        visit_each(self.iter().collect::<BTreeMap<_, _>>().into_iter(), name, visitor);
    }

    fn clone_field(&self, cloner: &mut Cloner) -> Self {
        self.iter().map(|(key, item)| (key.clone(), item.clone_field(cloner))).collect()
    }
}
