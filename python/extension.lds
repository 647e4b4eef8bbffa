/* The extension exports its entry point alone: other extensions may hold another nanobind. */
{
  global:
    PyInit__plait;
  local:
    *;
};
