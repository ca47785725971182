// Paths are from the repository's root, where `check` runs ESLint.

import { createRequire } from "node:module";

const require = createRequire(new URL("../../target/tools/node/", import.meta.url));
const { browser, node } = require("globals");

export default [
  { ignores: ["**/target/"] },
  require("@eslint/js").configs.recommended,
  {
    rules: {
      eqeqeq: "error",
      "no-eval": "error",
      "no-shadow": ["error", { ignoreOnInitialization: true }],
      "no-var": "error",
      "prefer-const": "error",
      // Users' text must never be parsed as markup.
      "no-restricted-syntax": ["error", "AssignmentExpression[left.property.name=/^(inner|outer)HTML$/]"],
    },
  },
  { ignores: ["tests/**"], languageOptions: { globals: browser } },
  { files: ["tests/**"], languageOptions: { globals: node } },
];
