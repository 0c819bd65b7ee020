//! The table of cases and the properties, on each store.

use crate::support::{Private, Shared, cases, properties};

macro_rules! promises {
    ($store:ident, $backend:expr, $scripts:expr) => {
        mod $store {
            use super::*;

            #[test]
            fn every_case_has_its_known_answer() {
                assert_eq!(cases::check_all(&$backend), 52);
            }

            #[test]
            fn answers_are_the_models() {
                properties::answers_are_the_models(&$backend, 4 * $scripts);
            }

            #[test]
            fn the_bound_holds() {
                properties::the_bound_holds(&$backend, $scripts);
            }

            #[test]
            fn retry_after_is_exact() {
                properties::retry_after_is_exact(&$backend, $scripts);
            }

            #[test]
            fn refusals_are_free() {
                properties::refusals_are_free(&$backend, $scripts);
            }
        }
    };
}
promises!(private, Private, 600);
promises!(shared, Shared::new(), 150);

#[test]
fn stores_agree() {
    properties::stores_agree(&Private, &Shared::new(), 600);
}
