#![cfg_attr(not(test), no_main)]

libfuzzer_sys::fuzz_target!(|text: &str| tautline::properties::hcl(text));
