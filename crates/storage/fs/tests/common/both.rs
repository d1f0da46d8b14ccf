//! Running one test on a vault and on a plain block store.

/// What holds the blocks of a test.
#[derive(Clone, Copy)]
pub enum Blocks {
    Vault,
    Memory,
}

/// Turns each function that takes [`Blocks`] into two tests, `NAME::on_a_vault` and
/// `NAME::in_memory`.
macro_rules! on_both_stores {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn on_a_vault() {
                super::$name(super::Blocks::Vault);
            }

            #[test]
            fn in_memory() {
                super::$name(super::Blocks::Memory);
            }
        }
    )*};
}

pub(crate) use on_both_stores;
