#![cfg_attr(not(test), no_main)]

libfuzzer_sys::fuzz_target!(|input: (u8, &str)| tautline::properties::title(input.0, input.1));
