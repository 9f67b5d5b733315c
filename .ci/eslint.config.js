const js = require("@eslint/js");

// The report's files are joined into one script, and tsc checks the names that they share.
module.exports = [
  js.configs.recommended,
  { languageOptions: { sourceType: "script" }, rules: { "no-undef": "off", "no-unused-vars": ["error", { vars: "local" }] } },
];
