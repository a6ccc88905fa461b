// Replaces OHIF's app-config.js: local files are its only source, so that it asks no server for anything.
window.config = {
  routerBasename: null,
  extensions: [],
  modes: [],
  showStudyList: true,
  useCPURendering: true, // a virtual display has no GPU
  showCPUFallbackMessage: false,
  showWarningMessageForCrossOrigin: false,
  investigationalUseDialog: { option: "never" },
  maxNumberOfWebWorkers: 1,
  defaultDataSourceName: "dicomlocal",
  dataSources: [
    { namespace: "@ohif/extension-default.dataSourcesModule.dicomlocal", sourceName: "dicomlocal", configuration: {} },
  ],
};
localStorage.setItem("shownTours", '["basicViewerTour"]');
